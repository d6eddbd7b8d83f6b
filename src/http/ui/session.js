// Signing in and out. The token stays in this tab, and never enters an address.

import { Refusal, request } from "./api.js";
import { find } from "./dom.js";

const account = find("#account", HTMLButtonElement);
const dialog = find("#sign-in", HTMLDialogElement);
const input = find("#sign-in input", HTMLInputElement);
const alert = find("#sign-in [role=alert]", HTMLElement);

/** @param {string | undefined} token @returns {Promise<{ Name: string, AccessorID: string }>} */
async function identify(token = undefined) {
  return JSON.parse((await request("acl/token/self", { token })).body);
}

async function showAccount() {
  const isSignedIn = sessionStorage.getItem("token") !== null;
  account.textContent = isSignedIn ? "Sign out" : "Sign in";
  try {
    const { Name, AccessorID } = await identify();
    if (isSignedIn) account.textContent = `Sign out ${Name || AccessorID.slice(0, 8)}`;
    account.hidden = false;
  } catch (error) {
    // That is the answer of a server without access control.
    account.hidden = error instanceof Refusal && error.status === 400;
  }
}

function open() {
  input.value = alert.textContent = "";
  dialog.showModal();
}

/** @param {() => void} changed is called when the token is another */
export function start(changed) {
  /** @param {string | null} token */
  const become = (token) => {
    if (token === null) sessionStorage.removeItem("token");
    else sessionStorage.setItem("token", token);
    showAccount();
    changed();
  };
  addEventListener("sign-in", open);
  account.addEventListener("click", () => sessionStorage.getItem("token") === null ? open() : become(null));
  find("#sign-in [type=button]", HTMLElement).addEventListener("click", () => dialog.close());
  dialog.addEventListener("close", () => input.value = "");
  dialog.addEventListener("submit", async (event) => {
    event.preventDefault();
    const token = input.value.trim();
    try {
      if (!/^[!-~]+$/.test(token)) throw new Error("That is not a token.");
      await identify(token);
      dialog.close();
      become(token);
    } catch (error) {
      const isUnknown = error instanceof Refusal && error.status === 403;
      alert.textContent = isUnknown
        ? "No token has that secret, or it has expired."
        : `${error instanceof Error ? error.message : error}`;
      input.select();
    }
  });
  showAccount();
}
