// How the log, its sources, its servers and its readers are doing. Each part asks by itself, as a token may see only some.

import { get, repeat, request } from "./api.js";
import { badge, card, empty, h, link, table, update } from "./dom.js";
import { bytes, count, duration, number, time } from "./format.js";
import { Rows } from "./rows.js";

const REFRESH_MS = 2000;
const MAX_RUNS = 15, MAX_PAGES = 10;

/** @type {View} */
export function status(_, signal) {
  /** @param {(signal: AbortSignal) => Promise<Child>} make */
  const kept = (make) => {
    const place = h("div", {}, h("p", { class: "empty loading" }, "Loading…"));
    repeat(place, signal, async () => {
      update(place, await make(signal));
      return REFRESH_MS;
    });
    return place;
  };
  const changes = new Rows({ topic: "Operator" }, signal, () => empty("No configuration has changed."));
  changes.load();
  const parts = Object.entries({ Sources: sources, Servers: servers, Consumers: consumers, Sinks: sinks, Runs: runs });
  return [
    kept(log),
    parts.map(([title, make]) => card(title, kept(make))),
    card("Configuration history", changes.element),
  ];
}

/** @param {AbortSignal} signal */
async function log(signal) {
  /** @type {Status} */
  const { Healthy, Head, Oldest, Floor, Version, Degraded, Failing, Disk } = await get("status", {}, signal);
  const facts = {
    Appends: Healthy ? h("span", { class: "good" }, "Accepted") : h("span", { class: "bad" }, "Failing"),
    "Newest position": number(Head),
    "Oldest kept": number(Math.min(Oldest, Head)),
    "In the archive": count(Math.max(Floor + 1 - Oldest, 0), "batch"),
    "On disk": Disk ? bytes(Disk.Bytes) : "Not known",
    "Growth a day": Disk ? growth(Disk) : "Not known",
    Version,
  };
  const troubles = [
    h("li", {}, h("strong", {}, "Degraded: "), Degraded.join(", ")),
    Failing.map((chore) => chore.Error && h("li", {}, `${chore.Name}: ${chore.Error}`)),
  ];
  const tiles = Object.entries(facts).map(([name, value]) => {
    return h("div", { class: "card" }, h("dt", {}, name), h("dd", {}, value));
  });
  return [Degraded.length > 0 && h("ul", { class: "warnings" }, troubles), h("dl", { class: "tiles" }, tiles)];
}

/** @param {NonNullable<Status["Disk"]>} disk */
function growth({ Growth, MeasuredAt }) {
  if (!Growth) return "Not known yet";
  const span = duration((Date.parse(MeasuredAt) - Date.parse(Growth.Since)) / 1000);
  return [
    Growth.BytesPerDay < 0 && "−",
    bytes(Math.abs(Growth.BytesPerDay)),
    h("small", { class: "dim" }, ` over ${span}`),
  ];
}

/** @param {AbortSignal} signal */
async function sources(signal) {
  /** @type {Source[]} */
  const all = await get("sources", {}, signal);
  return table(
    ["Name", "Kind", "State", "Last event", "Index#", "Gaps#", "Records", "Notes"],
    all.filter((it) => !it.Retired).map((it) => [
      h("a", { href: link("timeline", { source: it.Name }) }, it.Name),
      it.Kind,
      it.State &&
      [
        badge(it.State, it.State === "following" ? "good" : "bad"),
        it.LagSeconds ? ` ${duration(it.LagSeconds)} behind` : "",
      ],
      it.Time && time(it.Time),
      `${it.Index}`,
      it.Gaps &&
      h("a", { class: "warning", href: link("timeline", { source: it.Name, topic: "Source" }) }, number(it.Gaps)),
      it.Kinds.join(", "),
      [...it.Warnings, it.State !== "following" && it.LastError].filter(Boolean).join("; "),
    ]),
  );
}

/** @param {AbortSignal} signal */
async function servers(signal) {
  // As in Nomad, 429 says that one is unhealthy.
  const { body } = await request("operator/autopilot/health", { signal, tolerated: 429 });
  /** @type {Member[]} */
  const all = JSON.parse(body).Servers;
  if (all.length === 0) return empty("No server is listed.");
  return table(
    ["Name", "State", "Address", "Version", "Position#"],
    all.map((it) => [
      it.Name,
      [
        it.Healthy ? badge("healthy", "good") : badge(it.SerfStatus === "alive" ? "lagging" : it.SerfStatus, "bad"),
        " ",
        it.Leader && badge("leader"),
      ],
      it.Address,
      it.Version,
      number(it.LastIndex),
    ]),
  );
}

const STANDING = ["Position#", "Lag#", "Filter"];

/** @param {Reader} reader */
function standing({ Position, Lag, LagSeconds, Query, HoldRetention }) {
  const filter = [...new URLSearchParams(Query)].map((pair) => pair.join("=")).join(", ");
  return [number(Position), Lag && `${number(Lag)}, for ${duration(LagSeconds)}`, [
    filter || "All",
    " ",
    HoldRetention && badge("holds retention"),
  ]];
}

/** @param {AbortSignal} signal */
async function consumers(signal) {
  /** @type {Consumer[]} */
  const all = await get("consumers", {}, signal);
  if (all.length === 0) return empty("None.", "`annals tail --consumer NAME` creates one.");
  return table(
    ["Name", "Reader", ...STANDING],
    all.map((it) => [it.Name, it.Reader ?? badge("none"), ...standing(it)]),
  );
}

/** @param {string} topic @param {string} namespace @param {string} key */
function resource(topic, namespace, key) {
  return h("a", { href: link("object", { topic, key, namespace, family: "resource" }) }, key);
}

/** @param {AbortSignal} signal */
async function sinks(signal) {
  /** @type {Sink[]} */
  const all = await get("sinks", {}, signal);
  if (all.length === 0) return empty("None.", "`annals apply` a Sink to send events to a webhook.");
  return table(
    ["Name", "State", ...STANDING],
    all.map((it) => [
      resource("Sink", it.Namespace, it.Name),
      it.Suspended
        ? badge("suspended", "warning")
        : it.Error
        ? [badge(count(it.Failures, "failure"), "bad"), ` ${it.Error}`]
        : badge("ok", "good"),
      ...standing(it),
    ]),
  );
}

/** @param {AbortSignal} signal */
async function runs(signal) {
  /** @type {Run[]} */
  const all = [];
  for (let pages = 0, next = ""; pages === 0 || next && pages < MAX_PAGES; pages++) {
    /** @type {{ Items: Run[], Next: string | null }} */
    const page = await get("resources", { kind: "ActionSet", next }, signal);
    all.push(...page.Items);
    next = page.Next ?? "";
  }
  if (all.length === 0) return empty("None.", "`annals run` starts one, as does a Schedule.");
  all.sort((a, b) => b.metadata.creationTimestamp.localeCompare(a.metadata.creationTimestamp));
  const shown = all.filter((it, at) => at < MAX_RUNS || it.status?.state === "running");
  return [
    table(
      ["Name", "Action", "Created", "State", "Progress", "Notes"],
      shown.map(({ metadata, spec, status }) => {
        const state = status?.state ?? "pending", value = status?.progress.percentCompleted ?? 0;
        return [
          resource("ActionSet", metadata.namespace, metadata.name),
          spec?.actions?.map((it) => `${it.blueprint} ${it.name}`).join(", "),
          time(metadata.creationTimestamp),
          badge(state, state === "failed" ? "bad" : state === "complete" ? "good" : "warning"),
          [h("progress", { max: 100, value }), ` ${value}%`],
          status?.error?.message ?? status?.message ?? status?.progress.runningPhase,
        ];
      }),
    ),
    all.length > shown.length &&
    h("p", { class: "end" }, h("a", { href: link("object", { topic: "ActionSet" }) }, "All runs")),
  ];
}
