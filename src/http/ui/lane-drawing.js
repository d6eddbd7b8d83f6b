// Draws one lane, and the axis. All bars of a tone are one path, so a lane costs the same however busy it is.

import { actorWords } from "./change.js";
import { h, svg } from "./dom.js";
import { number, seconds, shorten, ticks } from "./format.js";
import { now } from "./lane-range.js";
import { contentOf, toneOf } from "./lane-tree.js";
import { placeOf } from "./names.js";

/** As in lanes.css. */
export const LANE_PIXELS = 24;
const BAR_TOP = 4, BAR_PIXELS = 16, LEAST_PIXELS = 3;
/** Marks that are closer are drawn, and chosen, as one. */
export const MARK_PIXELS = 9;
const CHARACTER_PIXELS = 6.4, KIND_CHARACTERS = 21;
/** The worst is drawn last. */
const TONES = ["plain", "good", "warning", "bad"];

/** Where times are, and what all lanes have in common. */
export class Scale {
  /** @type {Map<string, string>} */
  #holes = new Map();

  /** @param {Stretch} range @param {number} width @param {Gap[]} gaps @param {Map<string, number>} ends */
  constructor(range, width, gaps, ends) {
    this.range = range;
    this.width = width;
    this.ends = ends;
    this.present = now();
    this.gaps = gaps.map((gap) => ({ ...gap, since: seconds(gap.Since), until: seconds(gap.Until) }));
    for (const gap of this.gaps.filter((it) => this.shows(it))) {
      this.#holes.set(gap.Source, (this.#holes.get(gap.Source) ?? "") + this.box(gap, 0, LANE_PIXELS));
    }
  }

  /** @param {number} time */
  x(time) {
    const { first, last } = this.range;
    return Math.round(Math.max(-20, Math.min((time - first) / (last - first) * this.width, this.width + 20)));
  }

  /** @param {number} x */
  time(x) {
    return this.range.first + x / this.width * (this.range.last - this.range.first);
  }

  /** @param {{ since: number, until: number }} it */
  shows({ since, until }) {
    return until >= this.range.first && since <= this.range.last;
  }

  /** Its left and its width. What lasts is not drawn into the future. @param {{ since: number, until: number }} it */
  extent({ since, until }) {
    const left = Math.max(this.x(since), 0), right = Math.min(this.x(Math.min(until, this.present)), this.width);
    return [left, Math.max(right - left - 1, LEAST_PIXELS)];
  }

  /** @param {{ since: number, until: number }} it @param {number} top @param {number} height */
  box(it, top, height) {
    const [left, width] = this.extent(it);
    return `M${left} ${top}h${width}v${height}h${-width}z`;
  }

  /** The path of a source's gaps, or of all. @param {string} [source] */
  holes(source) {
    return source === undefined ? [...this.#holes.values()].join("") : this.#holes.get(source);
  }

  /** The marks in sight, those that would overlap together. @param {Mark[]} marks oldest first */
  clusters(marks) {
    /** @type {{ x: number, marks: Mark[] }[]} */
    const all = [];
    for (const mark of marks.filter(({ at }) => this.shows({ since: at, until: at }))) {
      const x = this.x(mark.at), last = all.at(-1);
      if (last && x - last.x < MARK_PIXELS) last.marks.push(mark);
      else all.push({ x, marks: [mark] });
    }
    return all;
  }
}

/** @param {Branch} branch */
export function heading(branch) {
  const { name, label, depth, size, isOpen } = branch;
  return h(
    "div",
    { class: "name", style: `--depth: ${Math.min(depth, 6)}`, title: `${name.Topic} ${label}\n${placeOf(name)}` },
    h("i", { class: size > 0 && "twist" }),
    h("span", { class: "kind" }, shorten(name.Topic, KIND_CHARACTERS)),
    h("span", { class: `label ${toneOf(branch)}` }, label),
    size > 0 && !isOpen && h("small", {}, `+${number(size)}`),
    depth === 0 && h("small", { class: "where" }, name.Namespace),
  );
}

/** What a lane has to the right of its name.
 * @param {Branch} branch @param {Scale} scale @param {Mark[]} chosen @returns {Shape[]} */
export function track(branch, scale, chosen) {
  const { owned, marks } = contentOf(branch), clusters = scale.clusters(marks);
  const bars = branch.bars.filter((bar) => scale.shows(bar));
  /** @param {string} style @param {string | undefined} d */
  const path = (style, d) => d ? [{ style, d }] : [];
  const toned = TONES.flatMap((tone) => {
    const own = bars.filter((bar) => bar.tone === tone);
    return path(`state ${tone}`, own.map((bar) => scale.box(bar, BAR_TOP, BAR_PIXELS)).join(""));
  });
  const beneath = TONES.flatMap((tone) => {
    const own = owned.filter((bar) => bar.tone === tone && scale.shows(bar));
    return path(`state ${tone}`, [...new Set(own.map((bar) => scale.box(bar, BAR_TOP + BAR_PIXELS - 4, 4)))].join(""));
  });
  const end = scale.ends.get(branch.name.Source) ?? Infinity, rest = { since: end, until: Infinity };
  const isUnknown = bars.at(-1)?.until === Infinity && scale.x(end) < scale.x(scale.present) && scale.shows(rest);
  const xs = clusters.map(({ x }) => x);
  const diamond = (/** @type {number} */ x) => `M${x} 5.5l6.5 6.5l-6.5 6.5l-6.5 -6.5z`;
  const behind = clusters.filter(({ marks }) => marks.length > 1).map(({ x }) => x + 4);
  const picked = clusters.filter(({ marks }) => marks.some((it) => chosen.includes(it))).map(({ x }) => x);
  return [
    ...toned,
    ...beneath,
    ...path("unknown", isUnknown ? scale.box(rest, BAR_TOP, BAR_PIXELS) : ""),
    ...path("hole", scale.holes(branch.name.Source)),
    ...path("mark", behind.map(diamond).join("")),
    ...path("mark", xs.map(diamond).join("")),
    ...path("mark chosen", picked.map(diamond).join("")),
    ...bars.flatMap((bar, at) => words(bar, at === bars.length - 1, scale, xs)),
    ...bars.length > 0 ? [] : clusters.flatMap((it, at) => note(it, xs[at + 1] ?? scale.width, xs.length === 1)),
  ];
}

/**
 * Makes the plot show these shapes. In a zoom most only move, and that costs a browser far less than new elements do.
 * @param {SVGElement} plot @param {Shape[]} shapes
 */
export function paint(plot, shapes) {
  /** @type {(style: string | null, text: string | null) => string} */
  const keyOf = (style, text) => `${style}/${text}`;
  const unused = Map.groupBy(plot.children, (it) => keyOf(it.getAttribute("class"), it.textContent));
  const elements = shapes.map(({ style, d, x, text = "" }) => {
    const element = unused.get(keyOf(style, text))?.shift() ?? svg(d ? "path" : "text", { class: style }, text);
    const [name, value] = d ? ["d", d] : ["transform", `translate(${x} 16)`];
    if (element.getAttribute(name) !== value) element.setAttribute(name, value);
    return element;
  });
  unused.forEach((same) => same.forEach((it) => it.remove()));
  let next = plot.firstElementChild;
  for (const element of elements) {
    if (element === next) next = next.nextElementSibling;
    else plot.insertBefore(element, next);
  }
}

/** A state's words, where they fit and no mark is in the way.
 * @param {Period} bar @param {boolean} isLast @param {Scale} scale @param {number[]} marks */
function words(bar, isLast, scale, marks) {
  const [left, width] = scale.extent(bar), needed = bar.state.length * CHARACTER_PIXELS;
  // A final state has no length, and nothing follows it.
  const isFinal = isLast && bar.since === bar.until;
  let x = left + (isFinal ? 8 : 6);
  for (const mark of marks) if (mark + 12 > x && mark - 8 < x + needed) x = mark + 13;
  const fits = x + needed <= (isFinal ? scale.width : left + width);
  return fits ? [{ style: isFinal ? `final ${bar.tone}` : bar.tone, x, text: bar.state }] : [];
}

/** In a lane with no bars there is room to say what a change was.
 * @param {{ x: number, marks: Mark[] }} cluster @param {number} end of that room @param {boolean} isAlone */
function note({ x, marks }, end, isAlone) {
  const { change } = marks[marks.length - 1], { name, notes } = actorWords(change);
  const text = [`${name} ${notes}`.trim(), change.Summary].filter(Boolean).join(": ");
  const isBefore = isAlone && x > end - x && text.length * CHARACTER_PIXELS > end - x - 30;
  const length = Math.floor(((isBefore ? x : end - x) - 30) / CHARACTER_PIXELS);
  // A name must not lose the doubt about it.
  if (length < Math.min(text.length, name.length + notes.length + 10)) return [];
  return [{ style: isBefore ? "note before" : "note", x: x + (isBefore ? -11 : 14), text: shorten(text, length) }];
}

/** The labels of the axis, and the lines that run down from them. @param {Scale} scale */
export function axis(scale) {
  const marks = ticks(scale.range.first, scale.range.last, scale.width).map((it) => ({ ...it, x: scale.x(it.at) }));
  const hatch = { id: "hatch", width: 6, height: 6, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" };
  const holes = scale.holes();
  return [
    svg("pattern", hatch, svg("rect", { width: 2, height: 6 })),
    holes && svg("path", { class: "hole", d: holes }),
    svg("path", { class: "grid", d: marks.map(({ x }) => `M${x + 0.5} 6V4000`).join("") }),
    marks.map(({ x, label }) => x < scale.width - 60 && svg("text", { x: x + 5, y: 17 }, label)),
  ];
}
