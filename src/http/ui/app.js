// Shows the view that the address names, and handles the keys. All that a view shows follows from the address.

import { changes } from "./changes.js";
import { fill, find, link } from "./dom.js";
import { lanes } from "./lanes.js";
import { objects } from "./object.js";
import { shared } from "./scope.js";
import * as session from "./session.js";
import { sql } from "./sql.js";
import { status } from "./status.js";
import { timeline } from "./timeline.js";
import { why } from "./why.js";
import * as zone from "./zone.js";

/** @type {Map<string, View>} */
const VIEWS = new Map(Object.entries({ changes, why, lanes, timeline, object: objects, sql, status }));
/** The views that have the same filters. */
const SCOPED = ["changes", "lanes", "timeline"];

const main = find("main", HTMLElement);
const keys = find("#keys", HTMLDialogElement);
const tabs = [...document.querySelectorAll("nav")].flatMap((nav) => [...nav.querySelectorAll("a")]);
const zoneSwitch = find("#zone", HTMLElement);
let current = new AbortController();

/** @param {string} hash */
function parse(hash) {
  const [, asked, query] = hash.match(/^#?([^?]*)\??(.*)/) ?? [];
  // Filters with no view have always meant the events.
  return { name: VIEWS.has(asked) ? asked : query ? "timeline" : "changes", parameters: new URLSearchParams(query) };
}

/** A look at another view should not cost the filters. */
function showTabs() {
  const { name, parameters } = parse(location.hash), given = Object.fromEntries(parameters);
  for (const tab of tabs) {
    const own = parse(tab.hash), isShown = tab.dataset.views?.split(" ").includes(name);
    tab.ariaCurrent = isShown ? "page" : null;
    if (isShown) document.title = `${tab.textContent} · annals`;
    if (name === "object" || name === "why") continue;
    if (isShown) tab.hash = link(name, given);
    else if (SCOPED.includes(name) && SCOPED.includes(own.name)) {
      tab.hash = link(own.name, { ...Object.fromEntries(own.parameters), ...shared(given) });
    }
  }
}

function show() {
  const { name, parameters } = parse(location.hash);
  const focused = document.activeElement?.closest("main input")?.getAttribute("name");
  current.abort();
  current = new AbortController();
  showTabs();
  fill(zoneSwitch, `Times are ${zone.isLocal() ? "in " : ""}${zone.name()}`);
  main.className = `view-${name}`;
  fill(main, VIEWS.get(name)?.(parameters, current.signal));
  scrollTo(0, 0);
  const again = [...main.querySelectorAll("input")].find((input) => input.name === focused);
  again?.focus();
  if (again?.type === "text") again.setSelectionRange(again.value.length, again.value.length);
}

/** @param {number} by */
function moveFocus(by) {
  const rows = [...main.querySelectorAll("summary")];
  const at = rows.findIndex((row) => row.parentElement?.contains(document.activeElement));
  rows[at < 0 ? 0 : at + by]?.focus();
}

/** @param {ParentNode | null | undefined} within @param {string} selector */
function first(within, selector) {
  const element = within?.querySelector(selector);
  return element instanceof HTMLElement ? element : undefined;
}

/** @type {Record<string, (() => void) | undefined>} */
const SHORTCUTS = {
  ...Object.fromEntries(tabs.map((tab, at) => [at + 1, () => tab.click()])),
  "/": () => first(main, "input, textarea")?.focus(),
  "?": () => keys.showModal(),
  j: () => moveFocus(1),
  k: () => moveFocus(-1),
  o: () => first(document.activeElement?.closest("details"), "a.subject")?.click(),
  w: () => (first(document.activeElement?.closest("details"), "a.to-why") ?? first(main, "h1 + p a.to-why"))?.click(),
  p: () => first(main, "#live")?.click(),
};

addEventListener("keydown", (event) => {
  const target = event.target instanceof HTMLElement ? event.target : main;
  if (event.defaultPrevented || target.closest("dialog") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.closest("input:not([type=checkbox]), textarea, select")) {
    if (event.key === "Escape") target.blur();
  } else if (SHORTCUTS[event.key]) {
    event.preventDefault();
    SHORTCUTS[event.key]?.();
  }
});

const root = document.documentElement;
root.style.colorScheme = localStorage.getItem("theme") ?? "";
find("#theme", HTMLElement).addEventListener("click", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = system === "dark" ? "light" : "dark";
  root.style.colorScheme = root.style.colorScheme === other ? "" : other;
  localStorage.setItem("theme", root.style.colorScheme);
});

zoneSwitch.addEventListener("click", () => {
  zone.toggle();
  show();
});

find("#show-keys", HTMLElement).addEventListener("click", () => keys.showModal());
addEventListener("hashchange", show);
addEventListener("remembered", showTabs);
session.start(show);
show();
