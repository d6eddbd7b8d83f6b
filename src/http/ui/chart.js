// A chart of a query's answer: lines if it has a time before its numbers, and else bars. Any other columns before the
// numbers name the lines, or the bars.

import { fill, h, svg } from "./dom.js";
import { colour, number, text, ticks } from "./format.js";

const NUMBERS = ["int2", "int4", "int8", "float4", "float8", "numeric"];
const TIMES = ["timestamptz", "timestamp", "date"];
const MAX_BARS = 30, MAX_LINES = 12;
const WIDTH = 1000, HEIGHT = 200;

/** @param {{ Type: string }} column */
export function isNumber({ Type }) {
  return NUMBERS.includes(Type);
}

/** Gives nothing unless there are numbers to compare. @param {Table} answer */
export function chart({ Columns, Rows }) {
  const choices = [...Columns.keys()].filter((at) => at > 0 && isNumber(Columns[at]));
  if (choices.length === 0 || Rows.length < 2) return null;
  const labels = [...Columns.keys()].filter((at) => at < choices[0]);
  const time = labels.find((at) => TIMES.includes(Columns[at].Type));
  const select = h(
    "select",
    { "aria-label": "The column to draw" },
    choices.map((at) => h("option", { value: at }, Columns[at].Name)),
  );
  const place = h("div");
  const draw = () => {
    const column = Number(select.value);
    const points = Rows.map((row) => ({ row, value: Number(text(row[column])) })).filter((it) => isFinite(it.value));
    const nameOf = (/** @type {Json[]} */ row, /** @type {number[]} */ parts) =>
      parts.map((at) => text(row[at])).join(" · ");
    /** @type {Map<string, Point[]>} */
    const series = new Map();
    for (const { row, value } of time === undefined ? [] : points) {
      // Postgres writes a time without a zone as it is, and such a time is in UTC.
      const at = Date.parse(text(row[time ?? 0]) + (Columns[time ?? 0].Type === "timestamp" ? "Z" : "")) / 1000;
      const name = nameOf(row, labels.filter((at) => at !== time));
      if (isFinite(at)) series.set(name, [...series.get(name) ?? [], { at, value }]);
    }
    // Where each name has one row, the time is only one of its facts.
    const isSeries = [...series.values()].some((points) => points.length > 1);
    fill(
      place,
      isSeries ? lines(series) : bars(points.map(({ row, value }) => ({ label: nameOf(row, labels), value }))),
    );
  };
  select.addEventListener("change", draw);
  draw();
  return h("figure", { class: "chart card" }, h("figcaption", {}, select), place);
}

/** @param {{ label: string, value: number }[]} all */
function bars(all) {
  const shown = all.slice(0, MAX_BARS), largest = Math.max(...shown.map(({ value }) => Math.abs(value))) || 1;
  const lines = shown.map(({ label, value }) => [
    h("dt", { title: label }, label),
    h(
      "dd",
      {},
      h("i", { class: value < 0 && "negative", style: `width: ${85 * Math.abs(value) / largest}%` }),
      number(value),
    ),
  ]);
  return [
    h("dl", { class: "bars" }, lines),
    all.length > MAX_BARS && h("p", { class: "dim" }, `The first ${MAX_BARS} rows.`),
  ];
}

/** @typedef {{ at: number, value: number }} Point */

/** Draws the series with the largest sums. @param {Map<string, Point[]>} all */
function lines(all) {
  const sum = (/** @type {Point[]} */ points) => points.reduce((sum, { value }) => sum + Math.abs(value), 0);
  const shown = [...all].sort(([, a], [, b]) => sum(b) - sum(a)).slice(0, MAX_LINES);
  const legend = shown.map(([name]) => h("a", { class: "topic", style: colour(name), title: name }, name));
  return [
    plot(shown),
    shown.some(([name]) => name) && h("div", { class: "legend" }, legend),
    all.size > MAX_LINES && h("p", { class: "dim" }, `The largest ${MAX_LINES} of ${all.size} series.`),
  ];
}

/** @param {[string, Point[]][]} series */
function plot(series) {
  const all = series.flatMap(([, points]) => points.sort((a, b) => a.at - b.at));
  const values = all.map(({ value }) => value), [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const times = all.map(({ at }) => at), [first, last] = [Math.min(...times), Math.max(...times)];
  const x = (/** @type {number} */ at) => (at - first) / (last - first || 1) * WIDTH;
  const y = (/** @type {number} */ value) => HEIGHT - (value - low) / (high - low || 1) * (HEIGHT - 16);
  return svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT + 20}`, role: "img", "aria-label": "The values over time" },
    [low, high].map((
      value,
    ) => [
      svg("path", { class: "grid", d: `M0 ${y(value)}h${WIDTH}` }),
      svg("text", { y: y(value) - 4 }, number(value)),
    ]),
    ticks(first, last, WIDTH).map(({ at, label }) => [
      svg("path", { class: "grid", d: `M${x(at)} ${HEIGHT}v16` }),
      x(at) < WIDTH - 60 && svg("text", { x: x(at) + 4, y: HEIGHT + 15 }, label),
    ]),
    series.map(([name, points]) =>
      svg(
        "g",
        { class: "topic", style: colour(name) },
        svg("title", {}, name),
        svg("polyline", { points: points.map(({ at, value }) => `${x(at)},${y(value)}`).join(" ") }),
        // Between two rows, the line is only a guess.
        svg("path", { class: "points", d: points.map(({ at, value }) => `M${x(at)} ${y(value)}h0`).join("") }),
      )
    ),
  );
}
