// The stretch of time that the lanes show.

import { get } from "./api.js";
import { seconds } from "./format.js";
import { toQuery } from "./scope.js";

const DEFAULT_SECONDS = 3600, LEAST_SECONDS = 5, MOST_SECONDS = 3650 * 86400;
/** The share of the width that stays free at an edge, so that what happened there can be seen. */
const MARGIN = 0.03;
/** A few, since the very newest may be those of annals itself. */
const NEWEST_CHANGES = 20;

export function now() {
  return Date.now() / 1000;
}

/** When the last event of each source is, unless the source is followed, and so is known up to now.
 * @param {Source[]} sources */
export function endsOf(sources) {
  return new Map(sources.flatMap(({ Name, State, Time }) => !State && Time ? [[Name, seconds(Time)]] : []));
}

/**
 * What to ask for if the address has no time: the last hour of the recording, however long ago that was.
 * @param {Source[]} sources @param {Given} given @param {AbortSignal} signal
 * @returns {Promise<Stretch>}
 */
export async function latest(sources, given, signal) {
  const chosen = given.source;
  const isMeant = (/** @type {Source} */ it) =>
    chosen && chosen !== "*" ? it.Name === chosen : it.Kind !== "system" && (!it.Retired || chosen === "*");
  let meant = sources.filter(isMeant);
  // The newest events may be an application's, which have no lanes. A source with changes is a cluster.
  if (meant.length > 1 && !meant.some((it) => it.State)) {
    /** @type {Changes} */
    const { Changes } = await get("changes", { ...toQuery(given), order: "desc", limit: NEWEST_CHANGES }, signal);
    const changed = meant.filter(({ Name }) => Changes.some((it) => it.Source === Name));
    if (changed.length > 0) meant = changed;
  }
  const ends = meant.flatMap((it) => it.State ? [now()] : it.Time ? [seconds(it.Time)] : []);
  const last = Math.min(ends.length > 0 ? Math.max(...ends) + 1 : Infinity, now());
  return { first: last - DEFAULT_SECONDS, last };
}

/**
 * Leaves out the time in which there is nothing yet.
 * @param {Stretch} range @param {Lane[]} lanes @param {Change[]} changes
 */
export function fitted({ first, last }, lanes, changes) {
  const starts = [...lanes.flatMap((lane) => lane.Bars.map((bar) => bar.Since)), ...changes.map((it) => it.Time)];
  const start = Math.max(starts.length > 0 ? starts.map(seconds).reduce((a, b) => Math.min(a, b)) : first, first);
  const margin = (last - start) * MARGIN;
  return { first: start > first ? start - margin : start, last: last + margin };
}

/** @param {Stretch} range @param {number} factor of the length @param {number} share where it stays in place, 0 to 1 */
export function zoomed({ first, last }, factor, share) {
  const length = Math.min(Math.max((last - first) * factor, LEAST_SECONDS), MOST_SECONDS);
  const start = first + (last - first - length) * share;
  return panned({ first: start, last: start + length }, 0);
}

/** It stops at the present. @param {Stretch} range @param {number} share of the length */
export function panned({ first, last }, share) {
  const by = Math.max(Math.min((last - first) * share, now() + (last - first) * MARGIN - last), -first);
  return { first: first + by, last: last + by };
}

/** @param {Stretch} range */
export function bounded({ first, last }) {
  return { first: Math.min(first, last - LEAST_SECONDS), last };
}
