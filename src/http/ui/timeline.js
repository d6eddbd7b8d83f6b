// The first view: filters, the histogram, and the rows.

import { get } from "./api.js";
import { empty, field, fill, filters, h, link } from "./dom.js";
import { number } from "./format.js";
import { Histogram } from "./histogram.js";
import { Rows } from "./rows.js";

const AGES = ["15m", "1h", "12h", "7d"];
/** Whoever has scrolled further is reading. */
const TOP_PIXELS = 120;

/** The page's parameters are the API's, but that topics are a list, and the key stands by itself.
 * @param {Record<string, string | undefined>} given */
function toQuery({ topic = "", key, type = "", source, namespace, filter, since, until }) {
  const [topics, types] = [topic, type].map((list) => list.split(",").map((name) => name.trim()).filter(Boolean));
  const keyed = (topics.length > 0 ? topics : ["*"]).map((name) => name.includes(":") ? name : `${name}:${key}`);
  return { topic: key ? keyed : topics, type: types, source, namespace, filter, since, until };
}

/** @type {View} */
export function timeline(parameters, signal) {
  const given = Object.fromEntries(parameters), query = toQuery(given);
  /** @param {Fields} changes */
  const but = (changes) => link("timeline", { ...given, ...changes });
  const isFiltered = [...parameters.values()].some(Boolean);
  const rows = new Rows(query, signal, () => {
    return isFiltered
      ? empty("No event matches.", "Topics and keys must be whole, and in the right case. Try fewer filters.")
      : empty(
        "The log is empty.",
        "Record a cluster with `annals serve --nomad URL`, or load a capture with `annals import FILE`.",
      );
  });
  const histogram = new Histogram(
    query,
    (topic) => but({ topic }),
    (since, until) => location.hash = but({ since, until }),
  );

  const live = h("button", { id: "live", type: "button", title: "Pause or resume (p)" });
  const pause = () => {
    if (live.ariaPressed === "false") return;
    live.ariaPressed = "false";
    fill(live, "Paused");
    rows.hold((unseen) => fill(live, "Paused", unseen > 0 && `, ${number(unseen)} more`));
  };
  const resume = () => {
    live.ariaPressed = "true";
    fill(live, "Live");
    scrollTo(0, 0);
    rows.follow();
  };
  live.addEventListener("click", () => live.ariaPressed === "true" ? pause() : resume());
  // Rows must not move away under whoever reads them.
  rows.element.addEventListener(
    "focusin",
    (event) => event.target instanceof Element && event.target.closest(".row") && pause(),
  );
  addEventListener("scroll", () => scrollY > TOP_PIXELS && pause(), { signal });
  resume();
  rows.scrollEndlessly();
  histogram.follow(signal);

  const sources = h("datalist", { id: "sources" });
  get("sources", {}, signal).then((/** @type {unknown} */ all) => {
    fill(
      sources,
      /** @type {Source[]} */ (all).filter((it) => !it.Retired).map(({ Name }) => h("option", { value: Name })),
    );
  }, () => {});
  const form = filters(
    "timeline",
    field("Key", "key", parameters, { placeholder: "A name or ID" }),
    field("Topics", "topic", parameters, { placeholder: "Job, Allocation" }),
    field("Types", "type", parameters, { placeholder: "All" }),
    field("Source", "source", parameters, { placeholder: "All", list: "sources" }),
    field("Namespace", "namespace", parameters, { placeholder: "All" }),
    field("Since", "since", parameters, { placeholder: "2h, 13:04, a date" }),
    field("Until", "until", parameters, { placeholder: "Now" }),
    field("Expression", "filter", parameters, { placeholder: 'Payload.Allocation.ClientStatus == "failed"' }),
    h("button", { class: "primary" }, "Filter"),
    sources,
  );
  const ages = [...AGES, ""].map((since) => {
    const isChosen = since === (given.since ?? "") && !given.until;
    return h("a", { href: but({ since, until: "" }), "aria-current": isChosen && "true" }, since || "All time");
  });
  const bar = h(
    "div",
    { class: "toolbar" },
    live,
    h("span", { class: "choices" }, ages),
    isFiltered && h("a", { href: link("timeline") }, "Clear the filters"),
  );
  return [form, histogram.element, bar, rows.element];
}
