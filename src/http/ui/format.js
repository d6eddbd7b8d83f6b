// Values, as people read them.

import { h } from "./dom.js";

/** Of JSON. More would stall the browser. */
const MAX_CHARACTERS = 200_000;
const TOKEN = /("[^"\\]*(?:\\.[^"\\]*)*":?)/;
const HUES = [255, 160, 70, 310, 205, 125, 350, 45, 280, 100, 185, 20];

/** @type {Map<string, number>} */
const hues = new Map();

/** A style that gives a topic the same colour throughout. @param {string} topic */
export function colour(topic) {
  if (!hues.has(topic) && hues.size < 1000) hues.set(topic, HUES[hues.size % HUES.length]);
  return `--hue: ${hues.get(topic) ?? 0}`;
}

export const number = new Intl.NumberFormat("en").format;

/** @param {number} count @param {string} noun */
export function count(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : noun.endsWith("ch") ? "es" : "s"}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  const units = Object.entries({ d: 86400, h: 3600, min: 60 });
  const [unit, length] = units.find(([, length]) => seconds >= length * 2 || seconds === length) ?? ["s", 1];
  return `${number(Math.round(seconds / length))} ${unit}`;
}

/** As the server takes it. @param {number} seconds since 1970 */
export function iso(seconds) {
  return new Date(seconds * 1000).toISOString().replace(/\.\d+/, "");
}

/** To the second, or to as many characters. @param {string} text @param {number} length */
export function time(text, length = 19) {
  const title = `${new Date(text).toLocaleString()} here`;
  return h("time", { datetime: text, title }, text.slice(0, length).replace("T", " "));
}

/** The marks on an axis of time, for this many pixels. @param {number} first @param {number} last @param {number} width */
export function ticks(first, last, width) {
  const least = (last - first) / Math.max(width / 130, 1);
  const steps = [1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 10800, 21600, 43200];
  const step = steps.find((step) => step >= least) ?? Math.ceil(least / 86400) * 86400;
  const marks = [];
  for (let at = Math.ceil(first / step) * step; at <= last; at += step) {
    const [day, clock] = iso(at).split(/[TZ]/);
    marks.push({ at, label: at % 86400 === 0 ? day : clock.slice(0, step < 60 ? 8 : 5) });
  }
  return marks;
}

/** A string as it is, and anything else as JSON. @param {Json} value */
export function text(value) {
  return typeof value === "string" ? value : JSON.stringify(value);
}

/** @param {string} text @param {number} length */
export function shorten(text, length) {
  return text.length > length ? `${text.slice(0, length)}…` : text;
}

/** Indented and coloured, with a button that copies all of it. @param {Json} value */
export function json(value) {
  const whole = JSON.stringify(value, null, 2);
  const parts = shorten(whole, MAX_CHARACTERS).split(TOKEN).map((part, at) => {
    return at % 2 ? h("span", { class: part.endsWith(":") ? "name" : "string" }, part) : part;
  });
  // Browsers have no clipboard for a page that came over plain HTTP from another machine.
  const copy = isSecureContext && h("button", { click: () => navigator.clipboard.writeText(whole) }, "Copy");
  return h("div", { class: "json" }, copy, h("pre", { tabindex: 0 }, parts));
}
