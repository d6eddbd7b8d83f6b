// The zone in which the page shows times, and takes those that name none: UTC, or the browser's.

const DAY = 86400;

export function isLocal() {
  return localStorage.getItem("zone") === "local";
}

export function toggle() {
  localStorage.setItem("zone", isLocal() ? "" : "local");
}

export function name() {
  return isLocal() ? new Intl.DateTimeFormat().resolvedOptions().timeZone : "UTC";
}

/** How many seconds the zone's clocks are ahead of UTC. @param {number} at seconds since 1970 */
export function offset(at) {
  return isLocal() ? -60 * new Date(at * 1000).getTimezoneOffset() : 0;
}

/** What the zone's clocks show, as in `2026-12-27 13:04:20.000`. @param {number} at seconds since 1970 */
export function reading(at) {
  return new Date(Math.round((at + offset(at)) * 1000)).toISOString().replace("T", " ").replace("Z", "");
}

/** The offset, as in `+01:00`, if the clocks show this time twice because they are set back. @param {number} at */
export function distinction(at) {
  const own = offset(at);
  const isTwice = [offset(at - DAY), offset(at + DAY)].some((other) => {
    return other !== own && offset(at + own - other) === other;
  });
  return isTwice ? `${own < 0 ? "-" : "+"}${new Date(Math.abs(own) * 1000).toISOString().slice(11, 16)}` : "";
}

/** Adds the zone to a time that was typed without one, so that a link means the same to everyone. @param {string} text */
export function qualify(text) {
  if (!isLocal()) return text;
  if (/^\d{4}([-/.]\d\d?){2}$/.test(text)) return `${text} 00:00 ${name()}`;
  return /^(\d{4}([-/.]\d\d?){2}\D+)?\d\d?:[\d:.,]+(\s*[ap]m)?$/i.test(text) ? `${text} ${name()}` : text;
}

/** @type {Record<string, number>} */
const UNITS = { s: 1, m: 60, h: 3600, d: DAY, w: 7 * DAY };

/**
 * The moment that the server takes a text for, if it has one of the usual forms, and else NaN.
 * @param {string} text @param {number} now seconds since 1970
 */
export function interpret(text, now) {
  if (/^(now|(\d+[smhdw])+)$/.test(text)) {
    return [...text.matchAll(/(\d+)(\w)/g)].reduce((at, [, count, unit]) => at - +count * UNITS[unit], now);
  }
  const form = /^(\d{4}-\d\d-\d\d)?[T ]?(?:(\d\d?)(:\d\d(?::[\d.]+)?) ?(\S*))?$/;
  const [, day, hour = "0", rest = ":00", zone = ""] = text.match(form) ?? [];
  const isOwn = zone === new Intl.DateTimeFormat().resolvedOptions().timeZone;
  /** @param {string} day */
  const on = (day) =>
    Date.parse(`${day}T${hour.padStart(2, "0")}${rest}${isOwn ? "" : zone.replace("UTC", "") || "Z"}`) / 1000;
  if (day || !form.test(text)) return day ? on(day) : NaN;
  // A time of day means its most recent occurrence.
  const days = [1, 0, -1, -2].map((shift) => new Date((now + shift * DAY) * 1000).toISOString().slice(0, 10));
  return days.map(on).find((at) => at <= now) ?? NaN;
}
