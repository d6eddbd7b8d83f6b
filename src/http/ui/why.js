// What is wrong with one object, and which changes are worth a look. It never names a cause.

import { exactly, get, later } from "./api.js";
import { changeRow } from "./change.js";
import { badge, card, empty, field, filters, h, hidden, link, warnings } from "./dom.js";
import { duration, iso, seconds, time } from "./format.js";
import { idOf, placeOf, selectorOf, waysOn } from "./names.js";
import { problemRow } from "./problem.js";

/** So many suspects show their diff at once. */
const OPEN_SUSPECTS = 3;
/** How far the lanes reach to each side of the trouble's start. */
const AROUND_SECONDS = 900;

/** @type {View} */
export function why(parameters, signal) {
  const { topic, key, source, namespace, family, at } = Object.fromEntries(parameters);
  const form = filters(
    "why",
    field("Topic or kind", "topic", parameters, { placeholder: "Deployment", required: true }),
    field("Name or ID", "key", parameters, { required: true }),
    field("Source", "source", parameters, { placeholder: "Any" }),
    field("Namespace", "namespace", parameters, { placeholder: "Any" }),
    field("As it was at", "at", parameters, { placeholder: "Now, or 2h, 13:04, a date" }),
    h("button", { class: "primary" }, "Ask"),
  );
  // Two families can have an object of one name. Another name may be of either.
  const kept = hidden(["family"], parameters);
  form.append(...kept);
  form.addEventListener("input", (event) => {
    if (event.target instanceof HTMLInputElement && event.target.name !== "at") kept.forEach((it) => it.remove());
  });
  if (!topic || !key) return [form, empty("Name an object,", "or follow “Why?” from a problem or a lane.")];
  const ask = async () => answer(await get("why", { topic, key, source, namespace, family, at }, signal, exactly));
  return [form, later(signal, ask)];
}

/** @param {Why} why */
function answer(why) {
  const { Topic, Label, At, State, Problems, Suspects, Warnings } = why;
  const starts = Problems.map((it) => seconds(it.Start));
  const onset = starts.length > 0 ? Math.min(...starts) : undefined;
  const middle = onset ?? seconds(Suspects[0]?.Time ?? At);
  const around = {
    since: iso(middle - AROUND_SECONDS),
    until: iso(Math.min(middle + AROUND_SECONDS, seconds(At) + 1)),
  };
  const { source } = selectorOf(why);
  const links = [
    h("a", { href: link("lanes", { source, ...around, lane: idOf(why) }) }, "Lanes"),
    ...waysOn(why, null).slice(1),
    h("a", { href: link("changes", { source, ...around }) }, "All changes around then"),
  ];
  const problems = Problems.map((it) => problemRow(it).element);
  const caveat = "Changes around that time, the likeliest first. None is known to be a cause.";
  return [
    h("h1", {}, h("span", { class: "dim" }, `${Topic} `), Label, " ", State && badge(State)),
    h("p", { class: "dim" }, placeOf(why), " · as of ", time(At), links.map((it) => [" · ", it])),
    warnings(Warnings),
    card("What is wrong", problems.length > 0 ? h("div", { class: "list" }, problems) : empty("No problem is known.")),
    h(
      "section",
      { class: "card", "aria-label": "Suspects" },
      h("div", { class: "heading" }, h("h2", {}, "Suspects"), h("span", { class: "dim" }, caveat)),
      Suspects.length > 0
        ? h("ol", { class: "list suspects" }, Suspects.map((it, at) => suspect(it, at, onset)))
        : empty("No change is known", "to it, to what it depends on, or to its nodes."),
    ),
  ];
}

/** @param {Suspect} it @param {number} at @param {number | undefined} onset when the first problem began */
function suspect(it, at, onset) {
  const { element } = changeRow(it);
  element.open = at < OPEN_SUSPECTS && it.Changes.length > 0;
  const lead = onset === undefined ? undefined : onset - seconds(it.Time);
  const when = lead !== undefined &&
    (Math.abs(lead) < 1 ? "as" : `${duration(Math.abs(lead))} ${lead > 0 ? "before" : "after"}`);
  const timing = when && h("span", { class: "dim" }, ` · ${when} the trouble began`);
  return h("li", {}, h("p", { class: "relation" }, h("b", {}, at + 1), it.Relation, timing), element);
}
