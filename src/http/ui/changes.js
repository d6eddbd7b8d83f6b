// The first view: what went wrong, and what somebody did.

import { attempt, exactly, get } from "./api.js";
import * as change from "./change.js";
import { empty, field, filters, h, hidden, link, update, warnings } from "./dom.js";
import { count, number } from "./format.js";
import { Kept, Live, poll } from "./live.js";
import * as problem from "./problem.js";
import { ages, clearing, SHARED, shared, sharedFields, toQuery } from "./scope.js";

const REFRESH_MS = 2000;
const PAGE_CHANGES = 100, MAX_CHANGES = 2000;
/** More would push the changes off the screen. Of those that last, twice as many are listed. */
const FEW_PROBLEMS = 5;

/** @type {View} */
export function changes(parameters, signal) {
  const given = Object.fromEntries(parameters);
  const live = new Live((isOn) => isOn && parts.forEach((part) => part.resume()));
  const doubts = h("div");
  const told = () => {
    live.tell(parts.reduce((sum, part) => sum + part.unseen, 0));
    update(doubts, warnings(parts.flatMap((part) => part.warnings)));
  };
  const parts = [problems(given, live, told, signal), deeds(given, live, told, signal)];
  parts.forEach((part) => live.pauseForReader(part.element, signal));
  const form = filters(
    "changes",
    sharedFields(parameters, signal, field("Actor", "actor", parameters, { placeholder: "Anyone" })),
    hidden(["all", "problems"], parameters),
    h("button", { class: "primary" }, "Filter"),
  );
  const bar = h(
    "div",
    { class: "toolbar" },
    live.element,
    ages("changes", given),
    clearing("changes", given, ["actor"]),
  );
  return [form, bar, doubts, parts.map((part) => part.element)];
}

/** A card, with the places that its part fills. @param {string} title @param {Element} list @param {Child} control */
function frame(title, list, control) {
  const note = h("span", { class: "dim" }), trouble = h("div");
  const end = h("div", { class: "end" }, h("p", { class: "empty loading" }, "Loading…"));
  const heading = h("div", { class: "heading" }, h("h2", {}, title), note, control);
  const element = h("section", { class: "card", "aria-label": title }, heading, trouble, list, end);
  return { element, note, trouble, end };
}

/** @param {Given} given @param {Live} live @param {() => void} told @param {AbortSignal} signal */
function problems(given, live, told, signal) {
  const list = new Kept(problem.keyOf, problem.problemRow);
  const { element, note, trouble, end } = frame("Problems", list.element, null);
  /** @type {Problem[] | undefined} */
  let all;
  const lasting = () => all?.filter((it) => !it.End).length ?? 0;
  const few = () => Math.min(Math.max(lasting(), FEW_PROBLEMS), 2 * FEW_PROBLEMS);
  const chosen = () => all?.slice(0, given.problems ? undefined : few()) ?? [];
  const resume = () => {
    if (!all) return;
    part.unseen = 0;
    list.show(chosen());
    const href = link("changes", { ...given, problems: given.problems ? "" : "all" });
    update(end, [
      all.length === 0 && empty("No problem is known."),
      all.length > few() && h("a", { href }, given.problems ? "Show fewer" : `Show all ${number(all.length)}`),
    ]);
  };
  const part = { element, resume, unseen: 0, warnings: /** @type {Warning[]} */ ([]) };
  poll(trouble, signal, REFRESH_MS, async () => {
    /** @type {{ Problems: Problem[], Warnings: Warning[] }} */
    const { Problems, Warnings } = await get("problems", toQuery(given), signal);
    const isFirst = !all;
    [all, part.warnings] = [problem.lastingFirst(Problems), Warnings];
    update(note, all.length > 0 && `${number(lasting())} lasting, ${number(all.length - lasting())} over`);
    if (live.isOn || isFirst) resume();
    else {
      list.hold(all);
      part.unseen = list.hold(chosen());
    }
    told();
  }).then(() => all || update(end, null));
  return part;
}

/** @param {Given} given @param {Live} live @param {() => void} told @param {AbortSignal} signal */
function deeds(given, live, told, signal) {
  const list = new Kept(change.keyOf, (it) => change.changeRow(it, given));
  const toggle = () => location.hash = link("changes", { ...given, all: given.all ? "" : "true" });
  const box = h("input", { type: "checkbox", name: "unfold", checked: !!given.all, change: toggle });
  const unfold = h("label", { class: "switch" }, box, "Unfold what follows from them");
  const { element, note, trouble, end } = frame("Changes", list.element, unfold);
  const query = { ...toQuery(given), actor: given.actor, all: given.all, order: "desc", limit: PAGE_CHANGES };
  /** @param {string | null} next @returns {Promise<Changes>} */
  const read = (next) => get("changes", { ...query, next }, signal, exactly);
  /** The last first page, and what is listed. @type {Changes | undefined} */
  let newest, listed = /** @type {Changes | undefined} */ (undefined);

  /** @param {Changes} page */
  const show = (page) => {
    listed = page;
    const { Changes, Next } = page, isFull = Changes.length >= MAX_CHANGES;
    list.show(Changes);
    update(
      note,
      Changes.length > 0 && (Next ? `the newest ${number(Changes.length)}` : count(Changes.length, "change")),
    );
    update(end, [
      Changes.length === 0 && (Next ? empty("None of the newest changes matches.") : nothing(given)),
      Next && !isFull && h("button", { click: older }, "Older"),
      // The time is exclusive, and others may share the last one's.
      Next && isFull &&
      h("a", { href: link("changes", { ...given, until: justAfter(Changes[Changes.length - 1]) }) }, "Older"),
    ]);
  };
  const older = () => {
    live.pause();
    const before = listed;
    attempt(trouble, signal, async () => {
      const page = await read(before?.Next ?? null);
      if (before && listed === before) show({ ...page, Changes: [...before.Changes, ...page.Changes] });
    });
  };
  const resume = () => {
    part.unseen = 0;
    if (newest) show(newest);
  };
  const part = { element, resume, unseen: 0, warnings: /** @type {Warning[]} */ ([]) };
  poll(trouble, signal, REFRESH_MS, async () => {
    newest = await read(null);
    part.warnings = newest.Warnings;
    if (live.isOn || !listed) resume();
    else part.unseen = list.hold(newest.Changes);
    told();
  }).then(() => listed || update(end, null));
  return part;
}

/** @param {Change} change */
function justAfter({ Time }) {
  return new Date(Date.parse(Time) + 1).toISOString();
}

/** @param {Given} given */
function nothing(given) {
  const verdict = [...SHARED, "actor"].some((name) => given[name])
    ? empty("No change matches.", "Try a longer time, or fewer filters.")
    : empty(
      "No change is recorded.",
      "Record a cluster with `annals serve --nomad URL`, or load a capture with `annals import FILE`.",
    );
  return [verdict, h("a", { href: link("timeline", shared(given)) }, "See the events")];
}
