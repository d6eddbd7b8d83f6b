// The objects of a topic, and one object's status, versions and related events.

import { exactly, get, later } from "./api.js";
import { actor } from "./change.js";
import { badge, card, empty, field, filters, h, link, table, warnings } from "./dom.js";
import { diff } from "./edits.js";
import { json, shorten, text, time } from "./format.js";
import { selectorOf } from "./names.js";
import { Rows } from "./rows.js";

const TOPICS = ["Job", "Allocation", "Deployment", "Node", "Pod", "ConfigMap", "ActionSet"];
/** Of versions, until more are asked for. */
const AT_ONCE = 1000;

/** @type {View} */
export function objects(parameters, signal) {
  const { topic, key, source, namespace, family, at, next } = Object.fromEntries(parameters);
  const form = filters(
    "object",
    field("Topic or kind", "topic", parameters, { placeholder: "Job", required: true, list: "topics" }),
    field("Name or ID", "key", parameters, { placeholder: "All" }),
    field("Source", "source", parameters, { placeholder: "All" }),
    field("Namespace", "namespace", parameters, { placeholder: "All" }),
    field("As it was at", "at", parameters, { placeholder: "Now, or 2h, a date, a position" }),
    h("button", { class: "primary" }, "Find"),
    h("datalist", { id: "topics" }, TOPICS.map((value) => h("option", { value }))),
  );
  if (!topic) {
    const examples = h(
      "p",
      { class: "choices" },
      TOPICS.map((topic) => h("a", { href: link("object", { topic }) }, topic)),
    );
    return [form, empty("Choose a topic,", "or follow a name in the timeline."), examples];
  }
  const selector = { topic, key, source, namespace, family };
  return [
    form,
    later(signal, async () => {
      /** @type {{ Objects: Found[], Next: string | null, Warnings: Warning[] }} */
      const { Objects, Next, Warnings } = await get("state", { ...selector, at, next }, signal, exactly);
      if (key && Objects.length <= 1) return await one(selector, Objects[0], Warnings, at, signal);
      // A list shows no values.
      const doubts = warnings(Warnings.filter(({ Code }) => Code !== "redacted"));
      if (Objects.length === 0 && !Next) {
        const verdict = doubts ? `No ${topic} is known.` : `There is no ${topic}.`;
        return [doubts, empty(verdict, "To see one that is gone, give its name.")];
      }
      const rows = Objects.map(({ Version, Object }) => {
        const name = h("a", { href: link("object", { ...selectorOf(Version), at }) }, Version.Key);
        return [name, state(Object), Version.Source, Version.Namespace, time(Version.Time), Version.Type];
      });
      const more = Next &&
        h("p", { class: "end" }, h("a", { href: link("object", { ...selector, at, next: Next }) }, "Next page"));
      return [doubts, card(topic, table(["Name", "Status", "Source", "Namespace", "Last change", "By"], rows), more)];
    }),
  ];
}

/** @param {Json} value @param {string} name */
function member(value, name) {
  return value && typeof value === "object" && !Array.isArray(value) ? value[name] : null;
}

/** @param {string} word */
function toned(word) {
  if (/^(failed|lost|down|error|disconnected)$/i.test(word)) return badge(word, "bad");
  if (/^(blocked|pending|paused|waiting)$/i.test(word)) return badge(word, "warning");
  return badge(word, /^(running|ready|successful|complete|succeeded|active)$/i.test(word) ? "good" : "plain");
}

/** What an object says of itself. @param {Json} object */
function state(object) {
  const status = member(object, "status");
  const words = [
    member(object, "ClientStatus"),
    member(object, "Status"),
    member(status, "phase"),
    member(status, "state"),
  ];
  const word = words.find((word) => typeof word === "string");
  return word && toned(word);
}

/** @param {Fields} selector @param {Found | undefined} found @param {Warning[]} doubts
 * @param {string | undefined} at @param {AbortSignal} signal */
async function one(selector, found, doubts, at, signal) {
  const loaded = await history(found ? selectorOf(found.Version) : selector, null, signal);
  const version = found?.Version ?? loaded.Steps.at(-1)?.Version;
  if (!version) return [warnings(doubts), empty("No such object is known.")];
  const own = selectorOf(version), { Topic, Key, Source, Namespace } = version;
  /** @type {Description | false} */
  const description = version.Family !== "plain" && !at && await get("describe", own, signal);
  const status = !found
    ? badge(!at ? "gone" : doubts.length > 0 ? "not known then" : "did not exist then")
    : description
    ? [toned(description.Status.Status), " ", description.Status.Kubectl?.Status]
    : state(found.Object);
  const message = description ? description.Status.Message : found && member(found.Object, "StatusDescription");

  const related = new Rows({ topic: `*:${Key}`, source: Source, namespace: Namespace }, signal, () => empty("None."));
  related.load();
  const said = description && version.Family === "kubernetes" && description.Events.toReversed().map((it) => {
    return [time(it.LastTime), badge(it.Reason, it.Type === "Warning" ? "warning" : "plain"), it.Count, it.Message];
  });
  const whole = found &&
    h(
      "details",
      { class: "step" },
      h("summary", {}, h("strong", {}, at ? `The whole object at ${at}` : "The whole object")),
      json(found.Object),
    );
  const toTimeline = h(
    "a",
    { href: link("timeline", { key: Key, source: Source, namespace: Namespace }) },
    "Open in the timeline",
  );
  return [
    h("h1", {}, h("span", { class: "dim" }, `${Topic} `), Key, " ", status),
    h(
      "p",
      { class: "dim" },
      [[Source, Namespace].filter(Boolean).join(" / "), message && text(message)].filter(Boolean).join(" · "),
      " · ",
      h(
        "a",
        { class: "to-why", href: link("why", { ...own, at: /^\d+$/.test(at ?? "") ? version.Time : at }) },
        "Why?",
      ),
      " · ",
      h("a", { href: link("changes", { key: Key, source: Source, namespace: Namespace }) }, "Changes"),
      " · ",
      toTimeline,
    ),
    warnings([...doubts, ...loaded.Warnings]),
    h(
      "div",
      { class: "columns" },
      card("Versions", whole, versions(own, loaded, signal)),
      h(
        "div",
        {},
        said && said.length > 0 && card("What Kubernetes said", table(["Last", "Reason", "Times#", "Message"], said)),
        card("Related events", related.element),
      ),
    ),
  ];
}

/** Oldest first. @param {Fields} selector @param {string | null} next @param {AbortSignal} signal */
async function history(selector, next, signal) {
  /** @type {Versions} */
  const all = { Steps: [], Gaps: [], Warnings: [], Next: next };
  do {
    /** @type {Versions} */
    const page = await get("history", { ...selector, next: all.Next }, signal, exactly);
    all.Steps.push(...page.Steps);
    all.Gaps.push(...page.Gaps);
    all.Warnings.push(...page.Warnings);
    all.Next = page.Next;
  } while (all.Next && all.Steps.length < AT_ONCE);
  return all;
}

/** Newest first, with the gaps among them.
 * @param {Fields} selector @param {Versions} loaded @param {AbortSignal} signal
 * @returns {Child} */
function versions(selector, { Steps, Gaps, Next }, signal) {
  /** @type {() => void} */
  const more = () =>
    newer.replaceWith(later(signal, async () => versions(selector, await history(selector, Next, signal), signal)));
  const newer = h("p", { class: "end" }, h("button", { click: more }, "There are newer versions"));
  const rows = [
    ...Gaps.map((it) => ({ position: it.Position, row: gap(it) })),
    ...Steps.map((it) => ({ position: it.Version.Position, row: step(it) })),
  ];
  return [Next && newer, rows.sort((a, b) => a.position - b.position).reverse().map(({ row }) => row)];
}

/** @param {Gap} gap */
function gap({ Since, Until, Reason }) {
  const words = h("span", { class: "words warning" }, "changes may be missing until ", time(Until));
  const summary = h("summary", {}, time(Since), h("strong", { class: "warning" }, "Gap"), words);
  return h("details", { class: "step gap" }, summary, h("p", { class: "dim" }, Reason));
}

/** @param {Step} step */
function step(step) {
  const { Version, Object, Changes, Edits } = step;
  const names = [...new Set(Edits.map((edit) => lastName(edit.Path)))].join(", ");
  const told = Edits.length === 1 ? `${names} ${Edits[0].Text}` : names;
  const gist = Version.Deleted ? "deleted" : Object !== null ? "first seen" : shorten(told, 120) || "only bookkeeping";
  const summary = h(
    "summary",
    {},
    time(Version.Time),
    h("strong", {}, Version.Type),
    h("span", { class: "words dim" }, gist),
    step.Actor && actor(step),
  );
  const element = h("details", { class: "step" }, summary);
  const edits = Edits.length > 0 ? Edits : Changes;
  element.addEventListener("toggle", () => element.append(edits.length > 0 ? diff(edits) : json(Object)), {
    once: true,
  });
  return element;
}

/** The `image` of `containers[app].image`, and the `a.toml` of a ConfigMap's `data.a.toml`. @param {string} path */
function lastName(path) {
  return path.match(/^data\.(.*)|\.(?:labels|annotations)\.(.*)/)?.slice(1).join("") ??
    path.replace(/\[[^\]]*\]/g, "").split(".").at(-1);
}
