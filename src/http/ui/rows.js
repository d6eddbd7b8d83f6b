// Events in words, newest first. The list is always an unbroken range of the matches, and never long.

import { attempt, exactly, get, later, repeat } from "./api.js";
import { fill, h, link } from "./dom.js";
import { colour, count, facts, json, number, time } from "./format.js";

const PAGE_BATCHES = 60;
/** In the list, while it follows and while it is scrolled. */
const LIVE_ROWS = 200, MAX_ROWS = 2000;
const LIVE_MS = 250, HELD_MS = 1000;

export class Rows {
  #list = h("div", { class: "rows" });
  #trouble = h("div");
  #end = h("div", { class: "end" });
  element = h("div", {}, this.#trouble, this.#list, this.#end);
  /** The range that is listed: the positions from `before` up to `head`. `more` if there may be older matches. */
  #range = { before: 0, head: 0, more: false };
  #following = new AbortController();
  #isLoading = false;
  /** @type {IntersectionObserver | undefined} */
  #sight;
  #query;
  #signal;
  #nothing;

  /**
   * @param {Fields} query @param {AbortSignal} signal
   * @param {() => Child} nothing is shown if no event matches
   */
  constructor(query, signal, nothing) {
    this.#query = query;
    this.#signal = signal;
    this.#nothing = nothing;
    fill(this.#end, h("p", { class: "empty loading" }, "Loading…"));
  }

  /** @param {Fields} paging @param {AbortSignal} signal @returns {Promise<Page<Entry>>} */
  #read(paging, signal) {
    return get("timeline", { ...this.#query, order: "desc", limit: PAGE_BATCHES, ...paging }, signal);
  }

  /** Lists the newest, and then each that is new, until `hold`. */
  async follow() {
    const signal = this.#begin();
    let isIdle = false;
    await repeat(this.#trouble, signal, async () => {
      const after = this.#range.head || undefined;
      if (isIdle) {
        isIdle = false;
        await this.#read({ order: "asc", after, limit: 1, wait: "25s" }, signal);
      }
      const page = await this.#read({ after }, signal);
      this.#addNewer(page, !after);
      isIdle = page.Batches.length === 0;
      return LIVE_MS;
    });
    if (!signal.aborted && !this.#list.firstChild) fill(this.#end);
  }

  /** Ends what it was doing, and gives the signal of what it does next. */
  #begin() {
    this.#following.abort();
    this.#following = new AbortController();
    return AbortSignal.any([this.#signal, this.#following.signal]);
  }

  /** Pauses, and counts the matches that are newer than the list. @param {(count: number) => void} counted */
  hold(counted) {
    const signal = this.#begin();
    let [after, total] = [this.#range.head, 0];
    repeat(this.#trouble, signal, async () => {
      /** @type {Counted} */
      const { Counts, Next, More } = await get("histogram", { ...this.#query, after: after || undefined }, signal);
      [after, total] = [Next, Counts.reduce((sum, it) => sum + it.Count, total)];
      counted(total);
      return More ? 0 : HELD_MS;
    });
  }

  /** Lists the newest once. */
  async load() {
    const signal = this.#signal;
    if (!await attempt(this.#trouble, signal, async () => this.#addNewer(await this.#read({}, signal), true))) {
      fill(this.#end);
    }
  }

  /** Loads older ones whenever the end is in sight. */
  scrollEndlessly() {
    this.#sight = new IntersectionObserver((seen) => seen.at(-1)?.isIntersecting && this.#addOlder(), {
      rootMargin: "300px",
    });
    this.#signal.addEventListener("abort", () => this.#lookForEnd());
    this.#lookForEnd();
  }

  /** The observer tells only of changes, and the end may stay in sight while the rows change. */
  #lookForEnd() {
    this.#sight?.disconnect();
    if (!this.#signal.aborted) this.#sight?.observe(this.#end);
  }

  /** @param {Page<Entry>} page @param {boolean} isFirst */
  #addNewer({ Batches, Next, Head, More }, isFirst) {
    // The rows that are there would not join up with these.
    if (isFirst || More) {
      this.#list.replaceChildren();
      this.#range = { before: Next, head: Head, more: More };
    }
    this.#range.head = Head;
    this.#list.prepend(...Batches.map((batch) => this.#batch(batch)));
    while (Batches.length > 0 && this.#isOver(LIVE_ROWS)) {
      this.#list.lastElementChild?.remove();
      this.#range = { before: position(this.#list.lastElementChild), head: Head, more: true };
    }
    this.#showEnd();
    if (!this.#list.firstChild) this.#addOlder();
    else if (Batches.length > 0) this.#lookForEnd();
  }

  async #addOlder() {
    if (this.#isLoading || !this.#range.more) return;
    this.#isLoading = true;
    let isFound = false;
    // A search that takes long comes back empty, to be continued.
    while (!isFound && this.#range.more) {
      this.#showEnd();
      const isDone = await attempt(this.#trouble, this.#signal, async () => {
        const { before } = this.#range, page = await this.#read({ before }, this.#signal);
        if (this.#range.before !== before) return;
        this.#list.append(...page.Batches.map((batch) => this.#batch(batch)));
        Object.assign(this.#range, { before: page.Next, more: page.More });
        isFound = page.Batches.length > 0;
      });
      if (!isDone) break;
    }
    while (this.#isOver(MAX_ROWS)) {
      this.#list.firstElementChild?.remove();
      this.#range.head = position(this.#list.firstElementChild);
    }
    this.#isLoading = false;
    this.#showEnd();
    if (isFound) this.#lookForEnd();
  }

  /** @param {number} rows */
  #isOver(rows) {
    const batches = [...this.#list.children];
    return batches.length > 1 && batches.reduce((sum, batch) => sum + batch.childElementCount, 0) > rows;
  }

  #showEnd() {
    const { before, more } = this.#range;
    if (more && this.#isLoading) {
      fill(this.#end, h("p", { class: "empty" }, `Searching before position ${number(before)}…`));
    } else if (more) fill(this.#end, h("button", { click: () => this.#addOlder() }, "Older"));
    else fill(this.#end, !this.#list.firstChild && this.#nothing());
  }

  /** @param {Entry} batch */
  #batch(batch) {
    const omitted = batch.Omitted > 0 &&
      h("p", { class: "dim" }, `and ${count(batch.Omitted, "more event")} in this batch`);
    return h(
      "div",
      { "data-position": batch.Position },
      batch.Events.map((event, at) => this.#row(batch, event, at)),
      omitted,
    );
  }

  /** @param {Entry} batch @param {Told} event @param {number} at */
  #row(batch, event, at) {
    const { Subject, Text, Tone } = event.Words;
    const topic = event.ObjectGroup ? `${event.ObjectTopic}.${event.ObjectGroup}` : event.ObjectTopic;
    const object = { topic, key: event.Key, source: batch.Source, namespace: event.Namespace };
    const href = event.Key && Tone !== "gap" ? link("object", { ...object, family: event.Family }) : undefined;
    const summary = h(
      "summary",
      {},
      time(batch.Time, 23),
      h("span", { class: "topic", style: colour(event.Topic) }, event.Topic),
      h(
        "span",
        { class: "words" },
        Subject && [h("a", { class: "subject", href, tabindex: -1 }, Subject), Text && ": "],
        Text,
      ),
      h("span", { class: "place" }, [batch.Source, event.Namespace].filter(Boolean).join(" / ")),
    );
    const row = h("details", { class: `row ${Tone}` }, summary);
    row.addEventListener("toggle", () => row.append(later(this.#signal, () => this.#details(batch, at))), {
      once: true,
    });
    return row;
  }

  /** @param {Entry} batch @param {number} at */
  async #details({ Position, Index, Actor }, at) {
    // With the same filter, the event has the same place. An age would have moved on.
    const fields = { ...this.#query, since: null, until: null, after: `${Position - 1}`, before: Position + 1 };
    /** @type {Page<Frame>} */
    const { Batches: [frame] } = await get("events", fields, this.#signal, exactly);
    if (!frame?.Events[at]) throw new Error("This event can no longer be read.");
    const { Type, Key, FilterKeys, Payload } = frame.Events[at];
    const keys = [Key, ...FilterKeys ?? []].filter(Boolean).map((key) =>
      h("a", { href: link("timeline", { key }) }, key)
    );
    const known = {
      Type,
      Position: number(Position),
      Index: `${Index}`,
      Recorded: time(frame.RecordedAt, 23),
      Actor,
      Keys: keys.length > 0 && keys,
    };
    return [facts(known), json(Payload)];
  }
}

/** @param {Element | null} batch */
function position(batch) {
  return Number(batch?.getAttribute("data-position"));
}
