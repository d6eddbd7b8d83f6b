// Lanes and changes as a tree of owners, troubled ones first.

import { seconds } from "./format.js";
import { idOf } from "./names.js";

/** What puts a lane, with all that it owns, further up. */
const RANK = { quiet: 0, wasUneasy: 1, changed: 2, uneasy: 3, wasTroubled: 4, troubled: 5 };
const byName = new Intl.Collator("en", { numeric: true }).compare;

export class Tree {
  /** @type {Map<string, Branch>} */
  branches = new Map();
  /** @type {Branch[]} */
  roots = [];

  /** @param {Lane[]} lanes @param {Change[]} changes newest first @param {Stretch} range */
  constructor(lanes, changes, range) {
    for (const lane of lanes) {
      let branch = this.#branch(lane);
      branch.label = lane.Label;
      branch.bars = lane.Bars.map(({ Since, Until, State, Tone }) => {
        return { since: seconds(Since), until: Until ? seconds(Until) : Infinity, state: State, tone: Tone };
      });
      for (const name of lane.Owners) {
        const owner = this.#branch(name);
        // Objects can name each other as owners.
        if (!branch.owner && !lineage(owner).includes(branch)) branch.owner = owner;
        branch = owner;
      }
    }
    for (const change of changes.toReversed()) {
      const branch = this.#branch(change);
      if (branch.bars.length === 0) branch.label = change.Label;
      branch.marks.push({ at: seconds(change.Time), change });
    }
    for (const branch of this.branches.values()) {
      (branch.owner?.children ?? this.roots).push(branch);
      const rank = rankOf(branch, range);
      lineage(branch).forEach((it, height) => {
        it.rank = Math.max(it.rank, rank);
        if (height > 0) [it.size, branch.depth] = [it.size + 1, height];
      });
    }
    this.roots.sort(order);
    this.branches.forEach((branch) => branch.children.sort(order));
  }

  /** @param {Name} name */
  #branch(name) {
    const id = idOf(name);
    const branch = this.branches.get(id) ??
      { id, name, label: name.Key, bars: [], marks: [], children: [], rank: 0, size: 0, depth: 0, isOpen: false };
    this.branches.set(id, branch);
    return branch;
  }

  /** Those that no closed owner hides, from the top. @param {(branch: Branch) => boolean} isOpen */
  rows(isOpen) {
    const rows = [], stack = this.roots.toReversed();
    for (let branch = stack.pop(); branch; branch = stack.pop()) {
      rows.push(branch);
      branch.isOpen = branch.children.length > 0 && isOpen(branch);
      if (branch.isOpen) stack.push(...branch.children.toReversed());
    }
    return rows;
  }
}

/** It, its owner, that one's owner, and so on. @param {Branch} branch */
export function lineage(branch) {
  const all = [branch];
  for (let owner = branch.owner; owner; owner = owner.owner) all.push(owner);
  return all;
}

/** Whether it, or something that it owns, has failed in the range. @param {Branch} branch */
export function isTroubled(branch) {
  return branch.rank >= RANK.wasTroubled;
}

/** @param {Branch} branch @returns {Tone} */
export function toneOf({ rank }) {
  return rank === RANK.troubled ? "bad" : rank >= RANK.uneasy ? "warning" : "plain";
}

/** A closed lane stands for all that it owns: for their changes, and their failures. A closed heading shows all their
 * states. @param {Branch} branch */
export function contentOf(branch) {
  if (branch.isOpen || branch.size === 0) return { owned: [], marks: branch.marks };
  if (!branch.closed) {
    const all = [branch];
    for (const it of all) all.push(...it.children);
    const owned = all.slice(1).flatMap((it) => it.bars.filter((bar) => bar.tone === "bad" || branch.bars.length === 0));
    branch.closed = { owned, marks: all.flatMap((it) => it.marks).sort((a, b) => a.at - b.at) };
  }
  return branch.closed;
}

/** @param {Branch} branch @param {Stretch} range */
function rankOf({ bars, marks }, { last }) {
  const final = bars.at(-1), lasting = final && final.until >= last ? final.tone : "plain";
  if (lasting === "bad") return RANK.troubled;
  if (bars.some((bar) => bar.tone === "bad")) return RANK.wasTroubled;
  if (lasting === "warning") return RANK.uneasy;
  if (marks.length > 0) return RANK.changed;
  return bars.some((bar) => bar.tone === "warning") ? RANK.wasUneasy : RANK.quiet;
}

/** What is owned goes by age, so that a rollout reads as stairs. What was changed goes by its last change.
 * @param {Branch} a @param {Branch} b */
function order(a, b) {
  const age = a.owner && (a.bars[0]?.since ?? 0) - (b.bars[0]?.since ?? 0);
  const recency = a.rank === RANK.changed && (b.marks.at(-1)?.at ?? 0) - (a.marks.at(-1)?.at ?? 0);
  return b.rank - a.rank || age || recency || byName(a.label, b.label) || byName(a.id, b.id);
}
