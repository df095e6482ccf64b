// This tab's id, which outlasts a reload. A duplicated tab gets a copy of the session storage, so
// the id is kept there only between one page and the next.

import { randomId } from "./api.js";

const STORED_AS = "nearfold-tab";

export const TAB = sessionStorage.getItem(STORED_AS) ?? randomId();

addEventListener("pageshow", () => sessionStorage.removeItem(STORED_AS));
addEventListener("pagehide", () => sessionStorage.setItem(STORED_AS, TAB));
