// The timeline as swimlanes: what to ask for, and what is open and chosen. All of that is kept in the address.

import { exactly, get } from "./api.js";
import { empty, fill, filters, h, hidden, link, remember, update, warnings } from "./dom.js";
import { count, duration, iso, moment, number, seconds } from "./format.js";
import { Chart } from "./lane-chart.js";
import { listenToKeys, listenToPointer } from "./lane-input.js";
import { panel } from "./lane-panel.js";
import { bounded, endsOf, fitted, latest, now } from "./lane-range.js";
import { contentOf, isTroubled, lineage, Tree } from "./lane-tree.js";
import { Live, poll } from "./live.js";
import { selectorOf } from "./names.js";
import { ages, choices, clearing, forms, sharedFields, toQuery } from "./scope.js";

const MAX_LANES = 5000, MAX_MARKS = 1000;
/** Of the lanes that were opened or closed by hand, the address keeps the last so many. */
const MAX_FLIPPED = 30;
/** Under an open owner, so many are shown though they are well, such as the Pods that a rollout has replaced. */
const FEW_OWNED = 5;
const REFRESH_MS = 5000;
/** A zoom or a pan is over when the range has stood still for this long. Then the server is asked. */
const SETTLE_MS = 300;

/** @type {View} */
export function lanes(parameters, signal) {
  const form = filters(
    "lanes",
    sharedFields(parameters, signal),
    hidden(["open"], parameters),
    h("button", { class: "primary" }, "Filter"),
  );
  return [form, new Board(Object.fromEntries(parameters), form, signal).elements];
}

export class Board {
  /** @type {Stretch} */
  range = { first: now() - 1, last: now() };
  /** The chosen lane, and its chosen changes. @type {Branch | undefined} */
  branch;
  /** @type {Mark[]} */
  marks = [];
  #tree = new Tree([], [], this.range);
  #scene = { gaps: /** @type {Gap[]} */ ([]), ends: /** @type {Map<string, number>} */ (new Map()) };
  #live = new Live((isOn) => isOn && this.#resume());
  #links = h("span", { class: "links" });
  #caption = h("span", { class: "caption dim" });
  #trouble = h("div");
  #doubts = h("div", { class: "doubts" });
  #verdict = h("div", { class: "verdict" }, h("p", { class: "empty loading" }, "Loading…"));
  #panel = h("section", { class: "card panel", "aria-label": "The chosen lane", hidden: true });
  #loading = new AbortController();
  #settling = 0;
  #flipped;
  #given;
  #form;
  #signal;
  #chart;

  /** @param {Given} given @param {HTMLFormElement} form @param {AbortSignal} signal */
  constructor(given, form, signal) {
    this.#given = given;
    this.#form = form;
    this.#signal = signal;
    this.#flipped = new Set(given.flip?.split(" "));
    const chart = this.#chart = new Chart(signal);
    chart.element.append(this.#verdict);
    chart.scroller.addEventListener("scroll", () => chart.scroller.scrollTop > 0 && this.#live.pause());
    signal.addEventListener("abort", () => clearTimeout(this.#settling));
    listenToPointer(chart, this);
    const zoom = listenToKeys(chart, this, signal);
    const zooms = h(
      "span",
      { class: "zooms" },
      h("button", { click: () => zoom(2), title: "Zoom out (-)", "aria-label": "Zoom out" }, "−"),
      h("button", { click: () => zoom(0.5), title: "Zoom in (+)", "aria-label": "Zoom in" }, "+"),
    );
    const bar = h("div", { class: "toolbar" }, this.#live.element, this.#links, this.#caption, zooms);
    this.elements = [bar, this.#trouble, this.#doubts, chart.element, legend(), this.#panel];
    this.#showLinks();
    this.#load();
  }

  /** Zooms or pans what is there, and asks for the rest when that is over. @param {Stretch} range */
  move(range) {
    this.#loading.abort();
    this.#showRange(range);
    clearTimeout(this.#settling);
    this.#settling = setTimeout(() => {
      const times = { since: iso(Math.floor(range.first)), until: iso(Math.ceil(range.last)) };
      for (const input of this.#form.querySelectorAll("input")) {
        if (input.name === "since" || input.name === "until") input.value = times[input.name];
      }
      this.#note(times, true);
      this.#load(range);
    }, SETTLE_MS);
  }

  /** @param {Branch} branch */
  toggle(branch) {
    if (!this.#flipped.delete(branch.id)) this.#flipped.add(branch.id);
    const hides = this.branch && this.branch !== branch && lineage(this.branch).includes(branch);
    this.#note({ flip: [...this.#flipped].slice(-MAX_FLIPPED).join(" ") });
    if (hides) this.choose(branch, [], false);
    else this.#showRows();
  }

  /** @param {Branch} branch @param {Mark[]} marks @param {boolean} opensPanel */
  choose(branch, marks, opensPanel) {
    this.#live.pause();
    [this.branch, this.marks] = [branch, marks];
    if (opensPanel || !this.#panel.hidden) this.#showPanel(branch);
    this.#showRows();
    this.#chart.reveal(branch);
  }

  closePanel() {
    if (this.#panel.contains(document.activeElement)) this.#chart.scroller.focus();
    this.#panel.hidden = true;
    this.marks = [];
    this.#note({ lane: "", change: "" });
    this.#showRows();
  }

  /** Goes to another view of the chosen lane. @param {"why" | "object"} view */
  follow(view) {
    const at = view === "why" ? this.#moment() : null;
    if (this.branch) location.hash = link(view, { ...selectorOf(this.branch.name), at });
  }

  #resume() {
    this.branch = undefined;
    this.closePanel();
    this.#chart.scroller.scrollTop = 0;
    this.#load();
  }

  /** The end of the range, unless that is the present. */
  #moment() {
    return this.#given.until && this.range.last < now() ? iso(Math.ceil(this.range.last)) : null;
  }

  /** @param {Given} changes @param {boolean} isStep whether the browser's Back undoes it */
  #note(changes, isStep = false) {
    remember(link("lanes", Object.assign(this.#given, changes)), isStep);
    this.#showLinks();
  }

  /** @param {Stretch} [exact] is the range that the address has in whole seconds */
  #load(exact) {
    this.#loading.abort();
    this.#loading = new AbortController();
    const signal = AbortSignal.any([this.#signal, this.#loading.signal]), given = this.#given;
    let isFirst = true;
    poll(this.#trouble, signal, REFRESH_MS, async () => {
      if (!isFirst && !this.#live.isOn) return;
      /** @type {Source[]} */
      const sources = await get("sources", {}, signal);
      const isLoose = !given.since && !given.until;
      const asked = exact ?? (isLoose ? await latest(sources, given, signal) : undefined);
      const query = {
        ...toQuery(given),
        since: given.since || (asked ? iso(asked.first) : ""),
        until: given.until || (asked && asked.last < now() - 1 ? iso(Math.ceil(asked.last)) : ""),
      };
      /** @type {Lanes} */
      const lanes = await get("lanes", { ...query, limit: MAX_LANES }, signal);
      const marks = { ...query, since: lanes.Since, order: "desc", limit: MAX_MARKS };
      /** @type {Changes} */
      const changes = await get("changes", marks, signal, exactly);
      if (!isFirst && !this.#live.isOn) return;
      this.#scene = { gaps: lanes.Gaps, ends: endsOf(sources) };
      // Only the server reads the times in the address.
      const range = asked ?? { first: seconds(lanes.Since), last: seconds(lanes.Until) };
      this.#show(bounded(isLoose ? fitted(range, lanes.Lanes, changes.Changes) : range), lanes, changes);
      isFirst = false;
    }).then(() => signal.aborted || fill(this.#verdict));
  }

  /** @param {Stretch} range @param {Lanes} lanes @param {Changes} changes */
  #show(range, { Lanes, More, Warnings }, { Changes, Next, Warnings: others }) {
    const tree = this.#tree = new Tree(Lanes, Changes, range);
    const cuts = [
      More && "There are more lanes than an answer holds. Choose a shorter time, or a namespace.",
      Next && `Only the newest ${count(Changes.length, "change")} are marked. Choose a shorter time, or a namespace.`,
    ];
    const cut = cuts.flatMap((Message) => Message ? [{ Code: "truncated", Message }] : []);
    // Unless a time is given, the lanes start where the recording does.
    const told = [...Warnings, ...others].filter((it) => it.Code !== "before_recording" || this.#given.since);
    update(this.#doubts, warnings([...cut, ...told]));
    const troubled = tree.roots.filter(isTroubled).length;
    update(this.#chart.corner, [
      h("strong", {}, count(tree.branches.size, "lane")),
      ` · ${count(Changes.length, "change")}`,
      troubled > 0 && [" · ", h("span", { class: "bad" }, `${number(troubled)} troubled`)],
    ]);
    const advice =
      "Lanes are for the objects of Nomad and Kubernetes. Try a longer time, fewer filters, or the events.";
    update(this.#verdict, tree.roots.length === 0 && empty("Nothing is known in this time.", advice));

    const { lane, change } = this.#given, positions = change?.split(" ") ?? [];
    const branch = this.branch = tree.branches.get(this.branch?.id ?? lane ?? "");
    // A link may name a lane that its owners would hide.
    for (const owner of branch ? lineage(branch).slice(1) : []) {
      if (!this.#isOpen(owner) && !this.#flipped.delete(owner.id)) this.#flipped.add(owner.id);
    }
    tree.rows((it) => this.#isOpen(it));
    this.marks = branch ? contentOf(branch).marks.filter((it) => positions.includes(`${it.change.Position}`)) : [];
    if (branch && lane) this.#showPanel(branch);
    else this.#panel.hidden = true;
    this.#showRange(range);
    this.#showRows();
    if (branch && lane) this.#live.pause();
    if (branch && !this.#live.isOn) this.#chart.reveal(branch);
  }

  /** @param {Branch} branch */
  #isOpen(branch) {
    const { open } = this.#given;
    const isTelling = isTroubled(branch) || branch.depth > 0 && branch.size <= FEW_OWNED;
    return (open === "all" || open !== "none" && isTelling) !== this.#flipped.has(branch.id);
  }

  #showRows() {
    this.#chart.setRows(this.#tree.rows((it) => this.#isOpen(it)), { branch: this.branch, marks: this.marks });
  }

  /** @param {Stretch} range */
  #showRange(range) {
    this.range = range;
    this.#chart.setScene({ range, ...this.#scene });
    fill(this.#caption, `${duration(range.last - range.first)} from ${moment(range.first)}`);
  }

  /** @param {Branch} branch */
  #showPanel(branch) {
    const change = this.marks.slice(-MAX_FLIPPED).map((it) => it.change.Position).join(" ");
    this.#note({ lane: branch.id, change });
    fill(this.#panel, panel(branch, this.marks, this.#moment(), () => this.closePanel()));
    this.#panel.hidden = false;
  }

  #showLinks() {
    const given = this.#given;
    const openings = Object.entries({ Troubled: "", All: "all", None: "none" });
    update(this.#links, [
      forms("lanes", given),
      ages("lanes", given, "Latest"),
      h("span", { class: "dim" }, "Expand"),
      choices(
        "Expand",
        openings.map((
          [words, open],
        ) => [words, link("lanes", { ...given, open, flip: "", lane: "", change: "" }), open === (given.open ?? "")]),
      ),
      clearing("lanes", given),
    ]);
  }
}

function legend() {
  const keys = { good: "well", plain: "other", warning: "degraded", bad: "failing", mark: "a change", hole: "a gap" };
  return h(
    "p",
    { class: "legend dim" },
    Object.entries(keys).map(([style, words]) => h("span", {}, h("i", { class: style }), words)),
    h("span", { class: "hint" }, "Drag to pan · drag on the axis, or Ctrl and wheel, to zoom · click for the diff"),
  );
}
