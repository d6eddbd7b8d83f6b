// One thing that somebody did: its row, its actor, and its diff.

import { h, link } from "./dom.js";
import { diff } from "./edits.js";
import { count, facts, number, time } from "./format.js";
import { row } from "./live.js";
import { idOf, placeOf, selectorOf, waysOn } from "./names.js";

/** The server counts no further. */
const MAX_FOLLOWERS = 1000;

/** @type {Record<string, string | undefined>} */
const EVIDENCE = {
  exact: "The record of the request names this version, or the version names its token.",
  name_and_time: "Only this actor is known to have written the object at that time.",
  field_manager: "The object names the program that wrote it, but no person.",
};

/** @param {string} program */
function asTyped(program) {
  return program.replace("kubectl-", "kubectl ");
}

/** As `annals changes` words it. @param {Attribution} by */
export function actorWords({ Actor, Evidence, Impersonator, Program }) {
  if (Evidence === "field_manager") return { name: asTyped(Actor), notes: "(program)" };
  const notes = [
    Evidence === "name_and_time" && "probably",
    Impersonator && `really ${Impersonator}`,
    Evidence === "exact" && Program.startsWith("kubectl-") && asTyped(Program),
  ].filter(Boolean).join(", ");
  return { name: Actor.replace(/^system:serviceaccount:/, ""), notes: notes && `(${notes})` };
}

/** A long name is cut, and never the doubt about it. @param {Attribution} by @param {Given} given filters to keep */
export function actor(by, given = {}) {
  if (!by.Actor) return h("span", { class: "actor dim", title: "The actor is not known." }, "–");
  const { name, notes } = actorWords(by), href = link("changes", { ...given, actor: by.Actor });
  return h(
    "span",
    { class: "actor", title: `${name} ${notes}\n${EVIDENCE[by.Evidence] ?? ""}` },
    h("a", { href, tabindex: -1 }, name),
    notes && h("span", { class: "dim" }, ` ${notes}`),
  );
}

/** @param {Change} change */
export function keyOf(change) {
  return `${change.Position} ${idOf(change)}`;
}

/** @param {Change} change @param {Given} given filters to keep */
export function changeRow(change, given = {}) {
  return row(change, (it) => ({ style: it.Folded ? "change folded" : "change", summary: summary(it, given) }), body);
}

/** @param {Change} change @param {Given} given */
function summary(change, given) {
  const { Time, Topic, Label, Summary, Folded, Follows, Followers } = change;
  const note = Folded ? Follows && `follows ${Follows}` : Followers > 0 && `+${number(Followers)} folded`;
  return [
    time(Time),
    h("span", { class: "kind", title: Topic }, Topic),
    h("span", { class: "label", title: Label }, subject(change)),
    actor(change, given),
    h("span", { class: "words" }, Summary, note && h("small", { class: "dim" }, ` ${note}`)),
    h("span", { class: "place" }, placeOf(change)),
    h("a", { class: "to-why", href: link("why", selectorOf(change)), tabindex: -1 }, "Why?"),
  ];
}

/** @param {Name & { Label: string }} it */
export function subject(it) {
  return h("a", { class: "subject", href: link("object", selectorOf(it)), tabindex: -1 }, it.Label);
}

/** @param {Change} change */
function body(change) {
  const { Action, Actor, Evidence, Impersonator, Program, Followers, Position, Changes } = change;
  return [
    Changes.length > 0 && diff(Changes),
    facts({
      Action,
      Actor: Actor || "Not known",
      "Impersonated by": Impersonator,
      Program: Program !== Actor && Program,
      Evidence: EVIDENCE[Evidence],
      "Folded under it": Followers > 0 && `${count(Followers, "change")}${Followers < MAX_FOLLOWERS ? "" : " or more"}`,
      Position: number(Position),
      "Its object": waysOn(change, null),
    }),
  ];
}
