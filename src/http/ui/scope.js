// What the changes, the lanes and the events share: their filters, and the controls for them.

import { get } from "./api.js";
import { field, fill, h, link } from "./dom.js";

/** The parameters that go along from one of these views to another. */
export const SHARED = ["q", "key", "topic", "source", "namespace", "since", "until"];
const AGES = ["15m", "1h", "12h", "7d"];

/** @param {string} list */
export function split(list = "") {
  return list.split(",").map((name) => name.trim()).filter(Boolean);
}

/** The page's parameters are the API's, but that topics are a list, and the key stands by itself.
 * @param {Given} given */
export function toQuery({ q, topic, key, source, namespace, since, until }) {
  const topics = split(topic);
  const keyed = (topics.length > 0 ? topics : ["*"]).map((name) => name.includes(":") ? name : `${name}:${key}`);
  return { q, topic: key ? keyed : topics, source, namespace, since, until };
}

/** @param {Given} given */
export function shared(given) {
  return Object.fromEntries(SHARED.map((name) => [name, given[name]]));
}

/** @param {URLSearchParams} parameters @param {AbortSignal} signal @param {Child} more stands after the topics */
export function sharedFields(parameters, signal, more = null) {
  const sources = h("datalist", { id: "sources" });
  get("sources", {}, signal).then((/** @type {unknown} */ all) => {
    const inUse = /** @type {Source[]} */ (all).filter((it) => !it.Retired);
    fill(sources, inUse.map(({ Name }) => h("option", { value: Name })));
  }, () => {});
  return [
    field("Search", "q", parameters, { placeholder: "Words, in any case" }),
    field("Key", "key", parameters, { placeholder: "A name or ID" }),
    field("Topics", "topic", parameters, { placeholder: "Job, Pod" }),
    more,
    field("Source", "source", parameters, { placeholder: "All", list: "sources" }),
    field("Namespace", "namespace", parameters, { placeholder: "All" }),
    field("Since", "since", parameters, { placeholder: "2h, 13:04, a date" }),
    field("Until", "until", parameters, { placeholder: "Now" }),
    sources,
  ];
}

/** Links of which one may be the present choice.
 * @param {string} label @param {[words: string, href: string, isChosen: boolean][]} all */
export function choices(label, all) {
  const links = all.map(([words, href, isChosen]) => h("a", { href, "aria-current": isChosen && "true" }, words));
  return h("span", { class: "choices", role: "group", "aria-label": label }, links);
}

/** @param {string} view @param {Given} given @param {string} unlimited names the choice of no time */
export function ages(view, given, unlimited = "All time") {
  return choices(
    "Time",
    [...AGES, ""].map((since) => {
      const isChosen = since === (given.since ?? "") && !given.until;
      return [since || unlimited, link(view, { ...given, since, until: "" }), isChosen];
    }),
  );
}

/** The two forms of the timeline. @param {string} view @param {Given} given */
export function forms(view, given) {
  const all = Object.entries({ lanes: "Lanes", timeline: "Events" });
  return choices("Form", all.map(([name, words]) => [words, link(name, shared(given)), name === view]));
}

/** @param {string} view @param {Given} given @param {string[]} own are the view's other filters */
export function clearing(view, given, own = []) {
  return [...SHARED, ...own].some((name) => given[name]) && h("a", { href: link(view) }, "Clear the filters");
}
