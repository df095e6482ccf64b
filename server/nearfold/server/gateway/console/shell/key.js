// The API key: asked for when the server wants one, and kept for this tab only.

import { submitting } from "./dom.js";

const STORED_AS = "nearfold-api-key";
const dialog = document.getElementById("key");
let asking = null;

export const currentKey = () => sessionStorage.getItem(STORED_AS);

/** Resolves once the user has given a key. Calls that are refused together share one question. */
export function askForKey() {
  asking ??= new Promise((resolve) => {
    const form = dialog.querySelector("form");
    form.querySelector(".error").hidden = currentKey() === null;
    sessionStorage.removeItem(STORED_AS);
    form.onsubmit = submitting(({ key }) => {
      sessionStorage.setItem(STORED_AS, key.trim());
      asking = null;
      form.reset();
      dialog.close();
      resolve();
    });
    dialog.onclose = () => asking && dialog.showModal(); // Nothing works without a key.
    dialog.showModal();
  });
  return asking;
}
