// One thing that went wrong.

import { subject } from "./change.js";
import { badge, h, link } from "./dom.js";
import { count, duration, facts, moment, number, seconds, time } from "./format.js";
import { row } from "./live.js";
import { idOf, placeOf, selectorOf, waysOn } from "./names.js";

/** @param {Problem} problem */
export function keyOf(problem) {
  return `${problem.Start} ${problem.Kind} ${idOf(problem)}`;
}

/** Those that last, newest first, and then those that ended last. @param {Problem[]} problems */
export function lastingFirst(problems) {
  return problems.toSorted((a, b) => +!b.End - +!a.End || seconds(b.End ?? b.Start) - seconds(a.End ?? a.Start));
}

/** @param {Problem} problem */
export function problemRow(problem) {
  return row(problem, (it) => ({ style: it.End ? "problem" : "problem lasting", summary: summary(it) }), body);
}

/** @param {Problem} problem */
function summary(problem) {
  const { Start, End, Topic, Label, Title, Count, Cause } = problem;
  const span = End ? ["to ", endOf(Start, End)] : badge("lasting", "bad");
  return [
    time(Start),
    h("span", { class: "kind", title: Topic }, Topic),
    h("span", { class: "label", title: Label }, subject(problem)),
    h(
      "span",
      { class: "what", title: End ? `Until ${moment(seconds(End))}` : undefined },
      h("strong", {}, Title),
      Count > 1 && ` ×${number(Count)}`,
      " ",
      h("small", {}, span),
    ),
    h("span", { class: "words" }, Cause),
    h("span", { class: "place" }, placeOf(problem)),
    h("a", { class: "to-why", href: link("why", { ...selectorOf(problem), at: End }) }, "Why?"),
  ];
}

/** Its day is left out if that is the start's. @param {string} start @param {string} end */
function endOf(start, end) {
  const [from, to] = [start, end].map((it) => moment(seconds(it)));
  return from.slice(0, 10) === to.slice(0, 10) ? to.slice(11) : to;
}

/** @param {Problem} problem */
function body(problem) {
  const { Start, End, Count, Objects, Example } = problem;
  return facts({
    Start: time(Start),
    End: End ? [time(End), `, after ${duration(seconds(End) - seconds(Start))}`] : "None is recorded",
    Count: `${count(Count, "time")}, in ${count(Objects, "object")}`,
    "Last seen in": Example,
    "Its object": waysOn(problem, End),
  });
}
