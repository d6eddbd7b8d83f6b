// Asks the server, and shows what went wrong.

import { encode, fill, h } from "./dom.js";

const RETRY_MS = 2000;

/** The server's refusal. The status is 0 if it gave no answer. */
export class Refusal extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/**
 * @param {string} path under /v1
 * @param {RequestInit & { token?: string, tolerated?: number }} options `tolerated` is a status that is no error
 */
export async function request(path, { token = sessionStorage.getItem("token") ?? "", tolerated, ...options }) {
  const headers = { "Accept": "application/json, application/problem+json", "X-Nomad-Token": token };
  const lost = () => {
    options.signal?.throwIfAborted();
    throw new Refusal(0, "The server does not answer.");
  };
  const response = await fetch(`v1/${path}`, { ...options, headers, cache: "no-store" }).catch(lost);
  const body = await response.text().catch(lost);
  if (response.ok || response.status === tolerated) return { response, body };
  const isProblem = response.headers.get("Content-Type") === "application/problem+json";
  throw new Refusal(response.status, isProblem ? JSON.parse(body).detail : `The answer is ${response.status}.`);
}

/**
 * @template T
 * @param {string} path @param {Fields} fields @param {AbortSignal} signal
 * @param {(text: string) => unknown} parse
 * @returns {Promise<T>}
 */
export async function get(path, fields, signal, parse = JSON.parse) {
  return /** @type {T} */ (parse((await request(`${path}?${encode(fields)}`, { signal })).body));
}

/** For answers with payloads. A number that JavaScript would change keeps its digits. @param {string} text */
export function exactly(text) {
  return JSON.parse(text, (_, value, context) => {
    const source = typeof value === "number" && context?.source;
    return source && source !== String(value) && JSON.rawJSON ? JSON.rawJSON(source) : value;
  });
}

/** Ends only once the page can be seen. @param {number} milliseconds @param {AbortSignal} signal */
export async function sleep(milliseconds, signal) {
  await new Promise((wake) => setTimeout(wake, milliseconds));
  await new Promise(requestAnimationFrame);
  signal.throwIfAborted();
}

/** @param {unknown} error */
function isPassing(error) {
  return error instanceof Refusal && [0, 429, 502, 503, 504].includes(error.status);
}

/** @param {unknown} error @param {Child[]} more */
export function failure(error, ...more) {
  const signIn = () => dispatchEvent(new Event("sign-in"));
  const isDenied = error instanceof Refusal && error.status === 403 && /^permission denied|token/i.test(error.message);
  const message = error instanceof Error ? error.message : String(error);
  return h(
    "p",
    { class: "failure", role: "alert" },
    h("span", {}, message, more),
    isDenied && h("button", { click: signIn }, "Sign in"),
  );
}

/**
 * Does some work, with its error in `place`. While the server is away, it starts the work again.
 * @param {Element} place @param {AbortSignal} signal @param {() => Promise<unknown>} work
 * @returns {Promise<boolean>} whether the work was done
 */
export async function attempt(place, signal, work) {
  const clear = () => place.querySelector(":scope > .failure")?.remove();
  while (!signal.aborted) {
    try {
      await work();
      clear();
      return true;
    } catch (error) {
      if (signal.aborted) break;
      fill(place, failure(error, isPassing(error) && " Trying again."));
      if (!isPassing(error)) break;
      await sleep(RETRY_MS, signal).catch(clear);
    }
  }
  return false;
}

/**
 * Attempts a step again and again, until it is refused for good.
 * @param {Element} place @param {AbortSignal} signal
 * @param {() => Promise<number>} step gives the milliseconds until the next
 */
export async function repeat(place, signal, step) {
  let pause = 0;
  while (await attempt(place, signal, async () => pause = await step())) await sleep(pause, signal).catch(() => {});
}

/** An element that gets its content later. @param {AbortSignal} signal @param {() => Promise<Child>} make */
export function later(signal, make) {
  const place = h("div", {}, h("p", { class: "empty loading" }, "Loading…"));
  attempt(place, signal, async () => fill(place, await make()));
  return place;
}
