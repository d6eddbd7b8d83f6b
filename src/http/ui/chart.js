// A chart of a query's answer: a line if its first column is a time, and else bars.

import { fill, h, svg } from "./dom.js";
import { number, text, ticks } from "./format.js";

const NUMBERS = ["int2", "int4", "int8", "float4", "float8", "numeric"];
const TIMES = ["timestamptz", "timestamp", "date"];
const MAX_BARS = 30;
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
  const select = h(
    "select",
    { "aria-label": "The column to draw" },
    choices.map((at) => h("option", { value: at }, Columns[at].Name)),
  );
  const place = h("div");
  const draw = () => {
    const points = Rows.map((row) => ({ row, value: Number(text(row[Number(select.value)])) })).filter((it) =>
      isFinite(it.value)
    );
    // Postgres writes a time without a zone as it is, and such a time is in UTC.
    const zone = Columns[0].Type === "timestamp" ? "Z" : "";
    const timed = points.map(({ row, value }) => ({ at: Date.parse(text(row[0]) + zone) / 1000, value })).filter((it) =>
      isFinite(it.at)
    );
    const named = () =>
      points.map(({ row, value }) => ({ label: labels.map((at) => text(row[at])).join(" · "), value }));
    fill(
      place,
      TIMES.includes(Columns[0].Type) && labels.length === 1 && timed.length > 1 ? line(timed) : bars(named()),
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

/** @param {{ at: number, value: number }[]} points */
function line(points) {
  points.sort((a, b) => a.at - b.at);
  const values = points.map(({ value }) => value), [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const [first, last] = [points[0].at, points[points.length - 1].at];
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
    svg("polyline", { points: points.map(({ at, value }) => `${x(at)},${y(value)}`).join(" ") }),
    // Between two rows, the line is only a guess.
    svg("path", { class: "points", d: points.map(({ at, value }) => `M${x(at)} ${y(value)}h0`).join("") }),
  );
}
