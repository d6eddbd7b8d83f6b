// The timeline as events: filters, the histogram, and the rows.

import { empty, field, filters, h, link } from "./dom.js";
import { Histogram } from "./histogram.js";
import { Live } from "./live.js";
import { Rows } from "./rows.js";
import { ages, clearing, forms, sharedFields, split, toQuery } from "./scope.js";

/** @type {View} */
export function timeline(parameters, signal) {
  const given = Object.fromEntries(parameters);
  const query = { ...toQuery(given), type: split(given.type), filter: given.filter };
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

  /** @type {Live} */
  const live = new Live((isOn) => isOn ? rows.follow() : rows.hold((unseen) => live.tell(unseen)));
  live.pauseForReader(rows.element, signal);
  rows.follow();
  rows.scrollEndlessly();
  histogram.follow(signal);

  const form = filters(
    "timeline",
    sharedFields(parameters, signal, field("Types", "type", parameters, { placeholder: "All" })),
    field("Expression", "filter", parameters, { placeholder: 'Payload.Allocation.ClientStatus == "failed"' }),
    h("button", { class: "primary" }, "Filter"),
  );
  const bar = h(
    "div",
    { class: "toolbar" },
    live.element,
    forms("timeline", given),
    ages("timeline", given),
    clearing("timeline", given, ["type", "filter"]),
  );
  return [form, bar, histogram.element, rows.element];
}
