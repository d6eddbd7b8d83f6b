// What the pointer and the keys do to the lanes.

import { actorWords } from "./change.js";
import { h, update } from "./dom.js";
import { count, duration, moment, shorten } from "./format.js";
import { MARK_PIXELS } from "./lane-drawing.js";
import { bounded, panned, zoomed } from "./lane-range.js";
import { contentOf } from "./lane-tree.js";

/** Less is a click. */
const DRAG_PIXELS = 4;
const TIP_CHANGES = 4, TIP_CHARACTERS = 140;

/** @typedef {import("./lane-chart.js").Chart} Chart */
/** @typedef {import("./lanes.js").Board} Board */

/** @param {Chart} chart @param {Branch | undefined} branch @param {number} x */
function marksAt({ scale }, branch, x) {
  const near = scale.clusters(branch ? contentOf(branch).marks : []).filter((it) => Math.abs(it.x - x) <= MARK_PIXELS);
  return near.sort((a, b) => Math.abs(a.x - x) - Math.abs(b.x - x))[0]?.marks ?? [];
}

/** A drag on the lanes pans, and one on the axis chooses a time. @param {Chart} chart @param {Board} board */
export function listenToPointer(chart, board) {
  const { element } = chart,
    rule = h("div", { class: "rule", hidden: true }),
    tip = h("div", { class: "tip", hidden: true });
  element.append(rule, tip);
  /** @type {{ x: number, isOnAxis: boolean, range: Stretch, hasMoved: boolean } | undefined} */
  let drag;
  const leave = () => rule.hidden = tip.hidden = true;

  element.addEventListener("pointerdown", (event) => {
    const { x, isOnAxis } = chart.locate(event);
    const isOnChart = x < chart.scale.width && (x >= 0 || !isOnAxis);
    drag = event.button === 0 && isOnChart ? { x, isOnAxis, range: board.range, hasMoved: false } : undefined;
  });
  element.addEventListener("pointermove", (event) => {
    const { x, isOnAxis, branch } = chart.locate(event), { width } = chart.scale, left = chart.corner.offsetWidth;
    if (event.buttons === 0) drag = undefined;
    if (drag && drag.x >= 0 && !drag.hasMoved && Math.abs(x - drag.x) >= DRAG_PIXELS) {
      drag.hasMoved = true;
      element.setPointerCapture(event.pointerId);
    }
    if (drag?.hasMoved && !drag.isOnAxis) board.move(panned(drag.range, (drag.x - x) / width));
    if (drag?.hasMoved ? !drag.isOnAxis : x < 0 || x >= width) return leave();
    const from = drag?.hasMoved ? drag.x : x, to = Math.max(0, Math.min(x, width));
    const marks = marksAt(chart, branch, x);
    update(tip, told(chart, isOnAxis || drag?.hasMoved ? undefined : branch, to, marks));
    rule.hidden = tip.hidden = false;
    rule.style.cssText = `left: ${left + Math.min(from, to)}px; width: ${Math.max(Math.abs(to - from), 1)}px`;
    const y = event.clientY - element.getBoundingClientRect().top;
    const [side, end] = [
      to < width / 2 ? "14px" : "calc(-100% - 14px)",
      y < element.clientHeight / 2 ? "16px" : "calc(-100% - 10px)",
    ];
    tip.style.cssText = `left: ${left + to}px; top: ${y}px; translate: ${side} ${end}`;
    element.classList.toggle("on-mark", marks.length > 0);
  });
  element.addEventListener("pointerup", (event) => {
    const { x, branch } = chart.locate(event), started = drag, { scale } = chart;
    drag = undefined;
    leave();
    if (started?.hasMoved && started.isOnAxis) {
      const [first, last] = [started.x, Math.max(0, Math.min(x, scale.width))].sort((a, b) => a - b).map((x) =>
        scale.time(x)
      );
      board.move(bounded({ first, last }));
    } else if (started && !started.hasMoved && branch) {
      // The lanes are made anew, so the browser would find nothing to focus.
      chart.scroller.focus({ preventScroll: true });
      if (event.target instanceof Element && event.target.matches(".twist")) board.toggle(branch);
      else board.choose(branch, x < 0 ? [] : marksAt(chart, branch, x), true);
    }
  });
  element.addEventListener("pointerleave", leave);
  element.addEventListener("pointercancel", () => drag = undefined);
  chart.scroller.addEventListener("scroll", leave, { passive: true });
  element.addEventListener("wheel", (event) => {
    const { x, isOnAxis } = chart.locate(event), { width } = chart.scale;
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    // A pinch on a touchpad comes as a wheel with Ctrl.
    if (event.ctrlKey || event.metaKey || isOnAxis && !event.shiftKey && event.deltaY !== 0) {
      const turn = Math.max(-50, Math.min(event.deltaY * unit, 50));
      board.move(zoomed(board.range, Math.exp(turn / 150), Math.max(0, Math.min(x / width, 1))));
    } else if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      board.move(panned(board.range, (event.deltaX || event.deltaY) * unit / width));
    } else return;
    event.preventDefault();
    leave();
  }, { passive: false });
}

/** What is at this place. @param {Chart} chart @param {Branch | undefined} branch @param {number} x @param {Mark[]} marks */
function told({ scale }, branch, x, marks) {
  /** @param {{ since: number, until: number }} it */
  const isHere = (it) => {
    const [left, width] = scale.extent(it);
    return scale.shows(it) && x >= left - 1 && x <= left + width + 1;
  };
  const at = scale.time(x), bar = branch?.bars.findLast(isHere);
  const gap = scale.gaps.find((it) => isHere(it) && (!branch || it.Source === branch.name.Source));
  const length = bar &&
    (bar.until === Infinity
      ? ` since ${moment(bar.since)}`
      : bar.until > bar.since && ` for ${duration(bar.until - bar.since)}`);
  const changes = marks.slice(0, TIP_CHANGES).map(({ change }) => {
    const { name, notes } = actorWords(change);
    return h(
      "p",
      {},
      name && h("strong", {}, `${name} ${notes}`.trim(), ": "),
      shorten(change.Summary, TIP_CHARACTERS),
    );
  });
  return [
    h("time", {}, moment(marks[0]?.at ?? at)),
    changes,
    marks.length > TIP_CHANGES && h("p", { class: "dim" }, `and ${count(marks.length - TIP_CHANGES, "more change")}`),
    bar && h("p", {}, h("span", { class: bar.tone }, bar.state), h("span", { class: "dim" }, length)),
    branch && at > (scale.ends.get(branch.name.Source) ?? Infinity) &&
    h("p", { class: "dim" }, "After its source's last event"),
    gap &&
    h("p", { class: "warning" }, `Events of ${gap.Source} may be missing: ${shorten(gap.Reason, TIP_CHARACTERS)}`),
  ];
}

/** The keys work wherever the focus is, unless they mean something there.
 * @param {Chart} chart @param {Board} board @param {AbortSignal} signal */
export function listenToKeys(chart, board, signal) {
  /** @param {number} by */
  const step = (by) => {
    const { rows } = chart, at = board.branch ? rows.indexOf(board.branch) : -1;
    const branch = rows[Math.max(0, Math.min(at + by, rows.length - 1))];
    if (branch) board.choose(branch, [], false);
    chart.scroller.focus();
  };
  /** @param {number} by */
  const stepMark = (by) => {
    if (!board.branch) return;
    const { marks } = contentOf(board.branch), at = marks.indexOf(board.marks.at(by > 0 ? -1 : 0) ?? marks[-1]);
    const mark = at < 0 ? marks.at(by > 0 ? 0 : -1) : marks[at + by];
    if (mark) board.choose(board.branch, [mark], true);
  };
  /** @param {number} factor */
  const zoom = (factor) => {
    const { first, last } = board.range, at = board.marks[0]?.at ?? NaN;
    board.move(zoomed(board.range, factor, at >= first && at <= last ? (at - first) / (last - first) : 0.5));
  };
  /** @type {Record<string, (() => void) | undefined>} */
  const anywhere = {
    j: () => step(1),
    k: () => step(-1),
    "+": () => zoom(0.5),
    "=": () => zoom(0.5),
    "-": () => zoom(2),
    h: () => board.move(panned(board.range, -0.25)),
    l: () => board.move(panned(board.range, 0.25)),
    ",": () => stepMark(-1),
    ".": () => stepMark(1),
    w: () => board.follow("why"),
    o: () => board.follow("object"),
    Escape: () => board.closePanel(),
  };
  /** @type {Record<string, (() => void) | undefined>} */
  const inTheTree = {
    ArrowDown: () => step(1),
    ArrowUp: () => step(-1),
    PageDown: () => step(chart.capacity),
    PageUp: () => step(-chart.capacity),
    Home: () => step(-Infinity),
    End: () => step(Infinity),
    ArrowRight: () => board.branch?.size && (board.branch.isOpen ? step(1) : board.toggle(board.branch)),
    ArrowLeft: () => {
      if (board.branch?.isOpen) board.toggle(board.branch);
      else if (board.branch?.owner) board.choose(board.branch.owner, [], false);
    },
    Enter: () => board.branch && board.choose(board.branch, [], true),
  };
  addEventListener("keydown", (event) => {
    const { target, key, ctrlKey, metaKey, altKey } = event;
    if (ctrlKey || metaKey || altKey || target instanceof Element && target.closest("dialog, input")) return;
    const act = anywhere[key] ?? (target === chart.scroller ? inTheTree[key] : undefined);
    if (!act) return;
    event.preventDefault();
    act();
  }, { signal, capture: true });
  return zoom;
}
