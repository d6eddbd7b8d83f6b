// The switch between following the log and holding still, and a list that follows without disturbing its reader.

import { repeat } from "./api.js";
import { fill, h, update } from "./dom.js";
import { number } from "./format.js";

/** Whoever has scrolled further is reading. */
const TOP_PIXELS = 120;
/** A page that is left open waits this many times as long as an answer took, so that it is no burden in an incident. */
const PATIENCE = 5;

export class Live {
  element = h("button", { id: "live", type: "button", title: "Pause or resume (p)", "aria-pressed": "true" }, "Live");
  #changed;

  /** @param {(isOn: boolean) => void} changed */
  constructor(changed) {
    this.#changed = changed;
    this.element.addEventListener("click", () => this.#become(!this.isOn));
  }

  get isOn() {
    return this.element.ariaPressed === "true";
  }

  pause() {
    if (this.isOn) this.#become(false);
  }

  /** Rows must not move away under whoever reads them. @param {Element} list @param {AbortSignal} signal */
  pauseForReader(list, signal) {
    list.addEventListener(
      "focusin",
      ({ target }) => target instanceof Element && target.closest(".row") && this.pause(),
    );
    addEventListener("scroll", () => scrollY > TOP_PIXELS && this.pause(), { signal });
  }

  /** @param {number} unseen how many rows are held back */
  tell(unseen) {
    if (!this.isOn) update(this.element, ["Paused", unseen > 0 && `, ${number(unseen)} more`]);
  }

  /** @param {boolean} isOn */
  #become(isOn) {
    this.element.ariaPressed = `${isOn}`;
    fill(this.element, isOn ? "Live" : "Paused");
    if (isOn) scrollTo(0, 0);
    this.#changed(isOn);
  }
}

/**
 * Asks again and again. A change gets its actor late and a problem its end, so no answer is final.
 * @param {Element} place takes any error @param {AbortSignal} signal
 * @param {number} milliseconds the least between two @param {() => Promise<unknown>} ask
 */
export function poll(place, signal, milliseconds, ask) {
  return repeat(place, signal, async () => {
    const started = performance.now();
    await ask();
    return Math.max(milliseconds, PATIENCE * (performance.now() - started));
  });
}

/**
 * Rows that stay open, and keep the focus, while the answer around them changes.
 * @template T
 */
export class Kept {
  element = h("div", { class: "list" });
  /** @type {Map<string, Row<T>>} */
  #rows = new Map();
  #keyOf;
  #make;

  /** @param {(item: T) => string} keyOf @param {(item: T) => Row<T>} make */
  constructor(keyOf, make) {
    this.#keyOf = keyOf;
    this.#make = make;
  }

  /** Two items may have one key, as do two changes to an object in one batch. @param {T[]} items */
  #keyed(items) {
    /** @type {Map<string, T>} */
    const keyed = new Map();
    /** @type {Map<string, number>} */
    const repeats = new Map();
    for (const item of items) {
      const key = this.#keyOf(item), before = repeats.get(key) ?? 0;
      repeats.set(key, before + 1);
      keyed.set(`${before} ${key}`, item);
    }
    return keyed;
  }

  /** Lists these, in this order. @param {T[]} items */
  show(items) {
    const keyed = this.#keyed(items);
    for (const [key, row] of this.#rows) {
      if (!keyed.has(key) && this.#rows.delete(key)) row.element.remove();
    }
    let next = this.element.firstElementChild;
    for (const [key, item] of keyed) {
      this.#rows.get(key)?.renew(item);
      const row = this.#rows.get(key) ?? this.#make(item);
      this.#rows.set(key, row);
      if (row.element === next) next = next.nextElementSibling;
      else this.element.insertBefore(row.element, next);
    }
  }

  /** Renews those that are listed, and counts the others. @param {T[]} items */
  hold(items) {
    const keyed = [...this.#keyed(items)];
    for (const [key, item] of keyed) this.#rows.get(key)?.renew(item);
    return keyed.filter(([key]) => !this.#rows.has(key)).length;
  }
}

/**
 * A row that opens. Its body is made only then.
 * @template T
 * @param {T} item @param {(item: T) => { style: string, summary: Child }} head @param {(item: T) => Child} body
 * @returns {Row<T>}
 */
export function row(item, head, body) {
  const summary = h("summary"), rest = h("div"), element = h("details", {}, summary, rest);
  const draw = () => {
    const made = head(item);
    element.className = `row ${made.style}`;
    update(summary, made.summary);
    if (element.open) update(rest, body(item));
  };
  element.addEventListener("toggle", draw);
  draw();
  /** @param {T} newer */
  const renew = (newer) => {
    const isSame = JSON.stringify(newer) === JSON.stringify(item);
    item = newer;
    if (!isSame) draw();
  };
  return { element, renew };
}
