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
