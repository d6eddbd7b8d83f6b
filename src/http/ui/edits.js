// A diff, as people read it.

import { h } from "./dom.js";
import { count, shorten } from "./format.js";

const MAX_EDITS = 500, VALUE_CHARACTERS = 2100;
/** In longer values, the eye would not find the difference. */
const SHORT_CHARACTERS = 120;

/** @param {Edit[]} edits */
export function diff(edits) {
  const items = edits.slice(0, MAX_EDITS).map((edit) => {
    if (edit.Path === "…") return h("dt", { class: "dim" }, "More fields differ than are shown.");
    return [h("dt", {}, edit.Path || "The whole value"), h("dd", {}, difference(edit))];
  });
  const rest = edits.length - MAX_EDITS;
  return h("dl", { class: "diff" }, items, rest > 0 && h("dt", {}, `and ${count(rest, "more field")}`));
}

/** @param {Edit} edit */
function difference({ Before, After, Text, Lines = [] }) {
  if (Lines.length > 0) return Lines.map(line);
  const [before, after] = [Before, After].map((value) => value === null ? "" : JSON.stringify(value));
  const isHard = before === after || before && after && Math.max(before.length, after.length) > SHORT_CHARACTERS;
  if (Text && isHard) return h("span", {}, Text);
  return [
    before && h("del", {}, shorten(before, VALUE_CHARACTERS)),
    after && h("ins", {}, shorten(after, VALUE_CHARACTERS)),
  ];
}

/** @param {string} text */
function line(text) {
  if (text.startsWith("…")) return h("span", { class: "dim" }, text);
  return h(text.startsWith("-") ? "del" : text.startsWith("+") ? "ins" : "span", {}, text.slice(1));
}
