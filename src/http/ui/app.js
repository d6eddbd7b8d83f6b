// Shows the view that the address names, and handles the keys. All that a view shows follows from the address.

import { fill, find } from "./dom.js";
import { objects } from "./object.js";
import * as session from "./session.js";
import { sql } from "./sql.js";
import { status } from "./status.js";
import { timeline } from "./timeline.js";
import * as zone from "./zone.js";

/** @type {Map<string, View>} */
const VIEWS = new Map(Object.entries({ timeline, object: objects, sql, status }));

const main = find("main", HTMLElement);
const keys = find("#keys", HTMLDialogElement);
const tabs = [...document.querySelectorAll("nav")].flatMap((nav) => [...nav.querySelectorAll("a")]);
const zoneSwitch = find("#zone", HTMLElement);
let current = new AbortController();

function show() {
  const [, asked, parameters] = location.hash.match(/^#?([^?]*)\??(.*)/) ?? [];
  const name = VIEWS.has(asked) ? asked : "timeline";
  const focused = document.activeElement?.closest("main input")?.getAttribute("name");
  current.abort();
  current = new AbortController();
  for (const tab of tabs) {
    const isShown = tab.hash.split("?")[0] === `#${name}`;
    tab.ariaCurrent = isShown ? "page" : null;
    if (!isShown) continue;
    document.title = `${tab.textContent} · annals`;
    // A look at another view should not cost the filters.
    if (name !== "object") tab.hash = `${name}?${parameters}`.replace(/\?$/, "");
  }
  fill(zoneSwitch, `Times are ${zone.isLocal() ? "in " : ""}${zone.name()}`);
  main.className = `view-${name}`;
  fill(main, VIEWS.get(name)?.(new URLSearchParams(parameters), current.signal));
  scrollTo(0, 0);
  const again = [...main.querySelectorAll("input")].find((input) => input.name === focused);
  again?.focus();
  again?.setSelectionRange(again.value.length, again.value.length);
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
  p: () => first(main, "#live")?.click(),
};

addEventListener("keydown", (event) => {
  const target = event.target instanceof HTMLElement ? event.target : main;
  if (target.closest("dialog") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.closest("input, textarea, select")) {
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
session.start(show);
show();
