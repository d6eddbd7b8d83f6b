// The lanes on the screen. Only those in sight exist as elements.

import { fill, h, svg } from "./dom.js";
import { axis, heading, LANE_PIXELS, paint, Scale, track } from "./lane-drawing.js";

/** So many more are drawn above and below, for the browser to scroll into before the next frame. */
const SPARE_LANES = 6;

export class Chart {
  /** As wide as the tracks. It lies behind them, with its labels above. */
  axis = svg("svg", { class: "axis", "aria-hidden": "true" });
  #sheet = h("div", { class: "sheet" });
  scroller = h("div", { class: "scroller", role: "tree", tabindex: 0, "aria-label": "Lanes" }, this.#sheet);
  corner = h("div", { class: "corner" });
  element = h("div", { class: "lanes" }, this.axis, this.corner, this.scroller);
  /** @type {Branch[]} */
  rows = [];
  scale = new Scale({ first: 0, last: 1 }, 1, [], new Map());
  /** @type {{ range: Stretch, gaps: Gap[], ends: Map<string, number> } | undefined} */
  #scene;
  /** @type {{ branch?: Branch, marks: Mark[] }} */
  #chosen = { marks: [] };
  /** By row. @type {Map<number, { element: HTMLElement, plot: SVGElement, scale?: Scale }>} */
  #drawn = new Map();
  #isStale = false;
  #frame = 0;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    const observer = new ResizeObserver(() => this.#redraw());
    observer.observe(this.scroller);
    signal.addEventListener("abort", () => observer.disconnect());
    this.scroller.addEventListener("scroll", () => this.#draw(), { passive: true });
  }

  /** @param {{ range: Stretch, gaps: Gap[], ends: Map<string, number> }} scene */
  setScene(scene) {
    this.#scene = scene;
    this.#redraw();
  }

  /** @param {Branch[]} rows @param {{ branch?: Branch, marks: Mark[] }} chosen */
  setRows(rows, chosen) {
    this.rows = rows;
    this.#chosen = chosen;
    this.#sheet.style.height = `${rows.length * LANE_PIXELS}px`;
    this.#sheet.replaceChildren();
    this.#drawn.clear();
    this.#draw();
  }

  /** Scrolls no more than is needed. @param {Branch} branch */
  reveal(branch) {
    const top = this.rows.indexOf(branch) * LANE_PIXELS, { scrollTop, clientHeight } = this.scroller;
    if (top >= 0) this.scroller.scrollTop = Math.min(Math.max(scrollTop, top + LANE_PIXELS - clientHeight), top);
    this.#draw();
  }

  /** How many lanes are in sight. */
  get capacity() {
    return Math.floor(this.scroller.clientHeight / LANE_PIXELS);
  }

  /** What is under the pointer. `x` is negative over the names. @param {MouseEvent} event */
  locate({ clientX, clientY }) {
    const y = clientY - this.scroller.getBoundingClientRect().top;
    const branch = y < 0 ? undefined : this.rows.at(Math.floor((y + this.scroller.scrollTop) / LANE_PIXELS));
    return { x: clientX - this.axis.getBoundingClientRect().left, isOnAxis: y < 0, branch };
  }

  /** Many turns of a wheel can come in one frame. */
  #redraw() {
    this.#isStale = true;
    cancelAnimationFrame(this.#frame);
    this.#frame = requestAnimationFrame(() => this.#draw());
  }

  #draw() {
    if (!this.#scene) return;
    const { scrollTop, clientHeight, clientWidth } = this.scroller;
    const wasStale = this.#isStale;
    if (wasStale) {
      const { range, gaps, ends } = this.#scene, width = Math.max(clientWidth - this.corner.offsetWidth, 1);
      this.scale = new Scale(range, width, gaps, ends);
      this.#isStale = false;
      this.axis.style.width = `${width}px`;
      fill(this.axis, axis(this.scale));
    }
    const from = Math.max(Math.floor(scrollTop / LANE_PIXELS) - SPARE_LANES, 0);
    const to = Math.min(Math.ceil((scrollTop + clientHeight) / LANE_PIXELS) + SPARE_LANES, this.rows.length);
    for (const [at, { element }] of this.#drawn) {
      if ((at < from || at >= to) && this.#drawn.delete(at)) element.remove();
    }
    // From the bottom, so that each finds the one before which it belongs.
    for (let at = to - 1; at >= from; at--) {
      const lane = this.#drawn.get(at) ?? this.#add(at);
      // A zoom leaves the spare ones for later.
      const isSpare = (at + 1) * LANE_PIXELS <= scrollTop || at * LANE_PIXELS >= scrollTop + clientHeight;
      if (lane.scale === this.scale || lane.scale && isSpare && wasStale) continue;
      paint(lane.plot, track(this.rows[at], this.scale, this.#chosen.marks));
      lane.scale = this.scale;
    }
    const active = this.#sheet.querySelector("[aria-selected=true]");
    if (active) this.scroller.setAttribute("aria-activedescendant", active.id);
    else this.scroller.removeAttribute("aria-activedescendant");
  }

  /** @param {number} at @returns {{ element: HTMLElement, plot: SVGElement, scale?: Scale }} */
  #add(at) {
    const branch = this.rows[at], plot = svg("svg", { "aria-hidden": "true" });
    const attributes = {
      id: `lane-${at}`,
      class: branch.depth === 0 ? "lane root" : "lane",
      style: `top: ${at * LANE_PIXELS}px`,
      role: "treeitem",
      "aria-label": [branch.name.Topic, branch.label, branch.bars.at(-1)?.state].filter(Boolean).join(" "),
      "aria-level": branch.depth + 1,
      "aria-expanded": branch.size > 0 && `${branch.isOpen}`,
      "aria-selected": `${branch === this.#chosen.branch}`,
    };
    const lane = { element: h("div", attributes, heading(branch), plot), plot };
    this.#sheet.insertBefore(lane.element, this.#drawn.get(at + 1)?.element ?? null);
    this.#drawn.set(at, lane);
    return lane;
  }
}
