// Values, as people read them.

import { h } from "./dom.js";
import { distinction, isLocal, offset, reading } from "./zone.js";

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

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(Math.floor(Math.log10(Math.max(count, 1)) / 3), 4);
  return `${(count / 1000 ** power).toFixed(power && 1)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** Since 1970. @param {string} time as the server gives it */
export function seconds(time) {
  return Date.parse(time) / 1000;
}

/** As the server takes it. @param {number} seconds since 1970 */
export function iso(seconds) {
  return new Date(seconds * 1000).toISOString().replace(/\.\d+/, "");
}

/** To the second, or to as many characters. @param {number} seconds since 1970 @param {number} length */
export function moment(seconds, length = 19) {
  return reading(seconds).slice(0, length) + distinction(seconds);
}

/** Like `moment`, with the other zone's time in its title. @param {string} text @param {number} length */
export function time(text, length = 19) {
  const date = new Date(text);
  if (isNaN(date.getTime())) return h("time", {}, text);
  const title = isLocal() ? text : `${date.toLocaleString()} here`;
  return h("time", { datetime: text, title }, moment(date.getTime() / 1000, length));
}

/** The marks on an axis of time, for this many pixels. @param {number} first @param {number} last @param {number} width */
export function ticks(first, last, width) {
  const least = (last - first) / Math.max(width / 130, 1);
  const steps = [1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 10800, 21600, 43200];
  const step = steps.find((step) => step >= least) ?? Math.ceil(least / 86400) * 86400;
  const marks = [];
  for (let shown = Math.ceil((first + offset(first)) / step) * step; shown <= last + offset(last); shown += step) {
    const at = shown - offset(shown - offset(shown));
    const [day, clock] = reading(at).split(" ");
    marks.push({ at, label: clock.startsWith("00:00:00") ? day : clock.slice(0, step < 60 ? 8 : 5) });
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

/** Values under their names, without those that are empty. @param {Record<string, Child>} all */
export function facts(all) {
  const shown = Object.entries(all).filter(([, value]) => value);
  return h("dl", { class: "facts" }, shown.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));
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
