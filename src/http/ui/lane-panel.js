// What is known of the chosen lane: its changes with their diffs, and its states.

import { changeRow } from "./change.js";
import { empty, h } from "./dom.js";
import { count, duration, moment } from "./format.js";
import { contentOf } from "./lane-tree.js";
import { placeOf, waysOn } from "./names.js";

const MAX_CHANGES = 100;
/** Of several changes that are chosen as one mark, so many show their diff at once. */
const OPEN_CHANGES = 3;

/**
 * @param {Branch} branch @param {Mark[]} chosen
 * @param {string | null} at is for "Why?" @param {() => void} close
 */
export function panel(branch, chosen, at, close) {
  const { name, label, bars } = branch, marks = chosen.length > 0 ? chosen : contentOf(branch).marks;
  const changes = marks.slice(-MAX_CHANGES).toReversed().map(({ change }, place) => {
    const { element } = changeRow(change);
    element.open = place < (chosen.length > 0 ? OPEN_CHANGES : 1);
    return element;
  });
  const rest = marks.length - MAX_CHANGES;
  const states = bars.toReversed().map(({ since, until, state, tone }) => {
    const length = until === Infinity ? "lasting" : until > since && duration(until - since);
    return h(
      "li",
      {},
      h("time", {}, moment(since)),
      h("span", { class: tone }, state),
      h("small", { class: "dim" }, length),
    );
  });
  return [
    h(
      "div",
      { class: "heading" },
      h("h2", {}, h("span", { class: "dim" }, `${name.Topic} `), label),
      h("span", { class: "dim" }, placeOf(name)),
      waysOn(name, at),
      h("button", { class: "quiet", click: close }, "Close"),
    ),
    h(
      "div",
      { class: "halves" },
      h(
        "div",
        { class: "list" },
        changes.length > 0 ? changes : empty("No change", "to it is known in this time."),
        rest > 0 && empty(`${count(rest, "older change")}`, "are not listed. Zoom in to see them."),
      ),
      states.length > 0 && h("ol", { class: "states", "aria-label": "States", tabindex: 0 }, states),
    ),
  ];
}
