// Builds elements. A string always becomes text, never markup.

import { distinction, qualify, reading } from "./zone.js";

/** The fields of forms that take a time. */
const TIME_FIELDS = ["since", "until", "at"];
const TIME_IN_PROSE = /(\d{4}-\d\d-\d\dT[\d:.]+Z)/;

/**
 * An attribute whose value is a function listens to the event of that name.
 * @template {Element} E
 * @param {E} element @param {Attributes} attributes @param {Child[]} children
 */
function dress(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, /** @type {EventListener} */ (value));
    // The page's policy refuses the attribute, and allows the property.
    else if (name === "style" && "style" in element) Object.assign(element, { style: value });
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
  }
  fill(element, children);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag @param {Attributes} attributes @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return dress(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} T
 * @param {T} tag @param {Attributes} attributes @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {Element} element @param {Child[]} children */
export function fill(element, ...children) {
  /** @type {(child: Child) => void} */
  const add = (child) => {
    if (Array.isArray(child)) child.forEach(add);
    else if (child || child === 0) element.append(child instanceof Node ? child : String(child));
  };
  element.replaceChildren();
  add(children);
}

/** Like `fill`, but leaves alone what has not changed, and so its focus and selection.
 * @param {Element} element @param {Child} content */
export function update(element, content) {
  const draft = /** @type {Element} */ (element.cloneNode());
  fill(draft, content);
  if (!draft.isEqualNode(element)) element.replaceChildren(...draft.childNodes);
}

/**
 * One that index.html has.
 * @template {Element} E
 * @param {string} selector @param {new () => E} type
 */
export function find(selector, type) {
  const element = document.querySelector(selector);
  if (element instanceof type) return element;
  throw new Error(`the page lacks ${selector}`);
}

/** @param {Fields} fields */
export function encode(fields) {
  const pairs = Object.entries(fields).flatMap(([name, all]) => [all].flat().map((value) => [name, `${value ?? ""}`]));
  return new URLSearchParams(pairs.filter(([, value]) => value)).toString();
}

/** The address of a view. @param {string} view @param {Fields} fields */
export function link(view, fields = {}) {
  return `#${view}?${encode(fields)}`.replace(/\?$/, "");
}

/** Puts a view's state into the address, without showing the view anew.
 * @param {string} address @param {boolean} isStep whether the browser's Back undoes it */
export function remember(address, isStep = false) {
  if (address === location.hash) return;
  history[isStep ? "pushState" : "replaceState"](null, "", address);
  dispatchEvent(new Event("remembered"));
}

/** A form whose fields become the parameters of a view. @param {string} view @param {Child[]} children */
export function filters(view, ...children) {
  const form = h("form", { class: "filters", role: "search" }, children);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const fields = [...new FormData(form)].map(([name, value]) => {
      const text = String(value).trim();
      return [name, TIME_FIELDS.includes(name) ? qualify(text) : text];
    });
    location.hash = link(view, Object.fromEntries(fields));
  });
  return form;
}

/** @param {string} label @param {string} name @param {URLSearchParams} parameters @param {Attributes} attributes */
export function field(label, name, parameters, attributes = {}) {
  const value = parameters.get(name) ?? "";
  return h(
    "label",
    { class: name },
    label,
    h("input", { name, value, spellcheck: "false", autocomplete: "off", ...attributes }),
  );
}

/** The parameters that a form keeps, and does not show. @param {string[]} names @param {URLSearchParams} parameters */
export function hidden(names, parameters) {
  return names.map((name) => h("input", { type: "hidden", name, value: parameters.get(name) ?? "" }));
}

/** A heading that ends in "#" is of numbers. @param {string[]} headings @param {Child[][]} rows */
export function table(headings, rows) {
  const styles = headings.map((heading) => ({ class: heading.endsWith("#") && "number" }));
  const head = h("tr", {}, headings.map((heading, at) => h("th", styles[at], heading.replace(/#$/, ""))));
  const body = rows.map((row) => h("tr", {}, row.map((cell, at) => h("td", styles[at], cell))));
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

/** @param {Child} text @param {Tone} tone */
export function badge(text, tone = "plain") {
  return h("span", { class: `badge ${tone}` }, text);
}

/** Words in `backticks` are code. @param {string} sentence */
function prose(sentence) {
  return sentence.split("`").map((part, at) => at % 2 ? h("code", {}, part) : part.split(TIME_IN_PROSE).map(zoned));
}

/** Every other part is a time in UTC. @param {string} part @param {number} place */
function zoned(part, place) {
  const at = place % 2 ? Date.parse(part) / 1000 : NaN;
  return isNaN(at) ? part : h("span", { title: part }, reading(at).slice(0, 19) + distinction(at));
}

/** What stands where there is nothing. @param {string} title @param {string} advice */
export function empty(title, advice = "") {
  return h("p", { class: "empty" }, h("strong", {}, title), " ", prose(advice));
}

/** What the answers do not know, each once. @param {Warning[]} all */
export function warnings(all) {
  const messages = [...new Set(all.map((warning) => warning.Message))];
  return messages.length > 0 &&
    h("ul", { class: "warnings", "aria-label": "Warnings" }, messages.map((message) => h("li", {}, prose(message))));
}

/** @param {string} title @param {Child[]} children */
export function card(title, ...children) {
  return h("section", { class: "card", "aria-label": title }, h("h2", {}, title), children);
}
