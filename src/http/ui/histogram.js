// The matches by time and topic. A long log is drawn piece by piece, and then what is new is added.

import { get, repeat } from "./api.js";
import { fill, h, svg, update, warnings } from "./dom.js";
import { colour, count, duration, iso, moment, number, ticks } from "./format.js";

const HEIGHT = 110, AXIS = 18;
const MAX_BUCKETS = 240, MAX_NAMED = 12;
const REFRESH_MS = 1000;
/** Less is a click, which takes one bucket. */
const DRAG_PIXELS = 4;
/** The forms of a time that the browser reads as the server does. */
const EXACT_TIME = /^\d{4}-\d\d-\d\d(T[\d:.]+(Z|[+-]\d\d:\d\d))?$/;

export class Histogram {
  #bars = svg("g");
  #brush = svg("rect", { class: "brush", height: HEIGHT, width: 0 });
  #plot = svg("svg", { height: HEIGHT + AXIS, role: "img", "aria-label": "Events by time" }, this.#bars, this.#brush);
  #caption = h("span", { class: "caption" }, "Counting…");
  #hint = h("span", { class: "dim" });
  #legend = h("div", { class: "legend" });
  #warnings = h("div");
  element = h(
    "figure",
    { class: "histogram" },
    h("figcaption", {}, this.#caption, this.#hint),
    this.#plot,
    this.#legend,
    this.#warnings,
  );
  #total = 0;
  /** By the bucket's start, and then by topic. @type {Map<number, Map<string, number>>} */
  #buckets = new Map();
  /** @type {Gap[]} */
  #gaps = [];
  #step = 1;
  #span = { first: 0, last: 1, width: 1 };
  #query;
  #topicLink;

  /**
   * @param {Fields} query
   * @param {(topic: string) => string} topicLink
   * @param {(since: string, until: string) => void} choose is given the range that was dragged
   */
  constructor(query, topicLink, choose) {
    this.#query = query;
    this.#topicLink = topicLink;
    /** @type {number | undefined} */
    let start;
    /** @param {PointerEvent} event */
    const x = (event) =>
      Math.max(0, Math.min(this.#span.width, event.clientX - this.#plot.getBoundingClientRect().left));
    this.#plot.addEventListener("pointerdown", (event) => {
      if (event.button !== 0 || this.#total === 0) return;
      start = x(event);
      this.#plot.setPointerCapture(event.pointerId);
    });
    this.#plot.addEventListener("pointermove", (event) => this.#point(start ?? x(event), x(event)));
    this.#plot.addEventListener("pointerleave", () => this.#point());
    this.#plot.addEventListener("pointercancel", () => start = undefined);
    this.#plot.addEventListener("pointerup", (event) => {
      if (start !== undefined) choose(.../** @type {[string, string]} */ (this.#between(start, x(event)).map(iso)));
      start = undefined;
    });
    this.#point();
  }

  /** @param {AbortSignal} signal */
  async follow(signal) {
    const observer = new ResizeObserver(() => this.#draw());
    observer.observe(this.#plot);
    signal.addEventListener("abort", () => observer.disconnect());
    let after = 0;
    // The rows ask with the same filter, and show any error.
    await repeat(h("div"), signal, async () => {
      const starts = [...this.#buckets.keys()];
      const step = Math.max(this.#step, Math.floor((Math.max(...starts) - Math.min(...starts)) / MAX_BUCKETS));
      /** @type {Counted} */
      const answer = await get("histogram", { ...this.#query, step, after: after || undefined }, signal);
      after = answer.Next;
      this.#add(answer);
      this.#draw();
      return answer.More ? 0 : REFRESH_MS;
    });
    this.element.hidden = this.#total === 0;
  }

  /** @param {Counted} answer */
  #add({ Step, Counts, Gaps, Next, Head, More, Floor, Warnings }) {
    update(this.#warnings, warnings(Warnings));
    const earlier = [...this.#buckets].flatMap(([Time, topics]) =>
      [...topics].map(([Topic, Count]) => ({ Time, Topic, Count }))
    );
    [this.#buckets, this.#step, this.#gaps, this.#total] = [new Map(), Step, Gaps, 0];
    for (const { Time, Topic, Count } of [...earlier, ...Counts]) {
      const start = Math.floor(Time / Step) * Step, topics = this.#buckets.get(start) ?? new Map();
      this.#buckets.set(start, topics.set(Topic, (topics.get(Topic) ?? 0) + Count));
      this.#total += Count;
    }
    update(this.#caption, [
      h("strong", {}, count(this.#total, "event")),
      More && ` so far, in ${Math.floor(100 * (Next - Floor) / (Head - Floor))}% of the log`,
      Floor > 0 && ` after position ${number(Floor)}`,
      this.#total > 0 && `, a bar for each ${duration(Step)}`,
      Gaps.length > 0 && h("span", { class: "warning" }, ` · ${count(Gaps.length, "possible gap")}`),
    ]);
  }

  #draw() {
    const starts = [...this.#buckets.keys()];
    const [since, until] = [this.#query.since, this.#query.until].map((text) =>
      EXACT_TIME.test(`${text}`) ? Date.parse(`${text}`) / 1000 : NaN
    );
    this.#plot.classList.toggle("blank", starts.length === 0);
    if (starts.length === 0) return fill(this.#bars);
    const last = until || Math.max(...starts) + this.#step;
    // A young log should not be one wide bar.
    const first = since || Math.min(...starts, last - 60 * this.#step);
    const width = this.#plot.getBoundingClientRect().width;
    this.#span = { first, last, width };

    /** @type {Map<string, number>} */
    const totals = new Map();
    this.#buckets.forEach((topics) =>
      topics.forEach((count, topic) => totals.set(topic, (totals.get(topic) ?? 0) + count))
    );
    const order = [...totals].sort(([, a], [, b]) => b - a);
    const tallest = Math.max(...[...this.#buckets.values()].map(sum));
    const pitch = this.#x(first + this.#step), thickness = Math.max(pitch - (pitch > 4 ? 1 : 0.3), 1);
    // One path for each topic is far less for a browser than a rectangle for each count.
    const paths = new Map(order.map(([topic]) => [topic, ""]));
    for (const [start, topics] of this.#buckets) {
      const scale = Math.max((HEIGHT - 14) / tallest, 2 / sum(topics));
      let top = HEIGHT;
      for (const [topic, path] of paths) {
        const height = (topics.get(topic) ?? 0) * scale;
        if (height > 0) {
          paths.set(topic, `${path}M${this.#x(start)} ${top -= height}h${thickness}v${height}h-${thickness}z`);
        }
      }
    }
    const gaps = this.#gaps.map(({ Source, Since, Until, Reason }) => {
      const [from, to] = [Since, Until].map((time) => this.#x(Date.parse(time) / 1000));
      const title = svg("title", {}, `Events of ${Source} may be missing: ${Reason}`);
      return svg("rect", { class: "hole", x: from, width: Math.max(to - from, 4), height: HEIGHT }, title);
    });
    fill(
      this.#bars,
      svg("pattern", {
        id: "hatch",
        width: 6,
        height: 6,
        patternUnits: "userSpaceOnUse",
        patternTransform: "rotate(45)",
      }, svg("rect", { width: 2, height: 6 })),
      svg("path", { class: "grid", d: `M0 14.5h${width}M0 ${HEIGHT + 0.5}h${width}` }),
      svg("text", { y: 10 }, number(tallest)),
      gaps,
      [...paths].map(([topic, d]) => svg("path", { class: "bar", d, style: colour(topic) })),
      ticks(first, last, width).map(({ at, label }) => [
        svg("path", { class: "grid", d: `M${this.#x(at)} ${HEIGHT}v14` }),
        this.#x(at) < width - 60 && svg("text", { x: this.#x(at) + 4, y: HEIGHT + 14 }, label),
      ]),
    );
    this.#showLegend(order.slice(0, MAX_NAMED));
  }

  /** Keeps each link while only its count changes, so that it can be clicked. @param {[string, number][]} totals */
  #showLegend(totals) {
    const known = new Map([...this.#legend.children].map((entry) => [entry.getAttribute("data-topic"), entry]));
    for (const [topic, total] of totals) {
      const attributes = {
        class: "topic",
        "data-topic": topic,
        style: colour(topic),
        href: topic ? this.#topicLink(topic) : undefined,
      };
      const entry = known.get(topic) ?? this.#legend.appendChild(h("a", attributes));
      update(entry, [topic || "Others", h("span", { class: "dim" }, ` ${number(total)}`)]);
      known.delete(topic);
    }
    known.forEach((entry) => entry.remove());
  }

  /** @param {number} time */
  #x(time) {
    const { first, last, width } = this.#span;
    return (time - first) / (last - first) * width;
  }

  /** The times between two pixels. @param {number} from @param {number} to */
  #between(from, to) {
    const { first, last, width } = this.#span, step = Math.abs(to - from) < DRAG_PIXELS ? this.#step : 1;
    const [since, until] = [Math.min(from, to), Math.max(from, to)].map((x) =>
      (first + x / width * (last - first)) / step
    );
    return [Math.floor(since) * step, (Math.floor(step > 1 ? since : until) + 1) * step];
  }

  /** Marks what a click or the end of the drag would choose. @param {number} [from] @param {number} [to] */
  #point(from, to) {
    const range = from !== undefined && to !== undefined && this.#total > 0 && this.#between(from, to);
    const [since, until] = range || [0, 0], bucket = until - since === this.#step && this.#buckets.get(since);
    this.#brush.x.baseVal.value = range ? this.#x(since) : 0;
    this.#brush.width.baseVal.value = range ? this.#x(until) - this.#x(since) : 0;
    const words = `${moment(since)} to ${moment(until)}`;
    fill(this.#hint, range ? words : "Drag to choose a time", bucket && `: ${count(sum(bucket), "event")}`);
  }
}

/** @param {Map<string, number>} topics */
function sum(topics) {
  return [...topics.values()].reduce((sum, count) => sum + count, 0);
}
