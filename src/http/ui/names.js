// What names an object: in an address, in a map, and for people.

import { h, link } from "./dom.js";

/** @param {Name} name */
export function selectorOf({ Topic, Group, Key, Source, Namespace, Family }) {
  return { topic: Group ? `${Topic}.${Group}` : Topic, key: Key, source: Source, namespace: Namespace, family: Family };
}

/** The same for the same object, and for no other. @param {Name} name */
export function idOf({ Source, Family, Group, Topic, Namespace, Key }) {
  return [Source, Family, Group ?? "", Topic, Namespace, Key].map(encodeURIComponent).join("/");
}

/** @param {Name} name */
export function placeOf({ Source, Namespace }) {
  return [Source, Namespace].filter(Boolean).join(" / ");
}

/** The links to the other views of an object. @param {Name} name @param {string | null} at is for "Why?" */
export function waysOn(name, at) {
  const own = selectorOf(name);
  return [
    h("a", { class: "to-why", href: link("why", { ...own, at }) }, "Why?"),
    h("a", { class: "to-object", href: link("object", own) }, "Versions"),
    h("a", { href: link("timeline", { key: own.key, source: own.source, namespace: own.namespace }) }, "Events"),
  ];
}
