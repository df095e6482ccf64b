// Where the user is. It lives in the URL's fragment, which is never sent to a server.
//
//   every view   collection, view, show
//   Browse       where, text, id
//   Session      session, pane
//   Fidelity     where, k, sample, recall, run

import { savePlace } from "./place.js";

export const route = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** The address of a route. An empty value leaves its field out. */
export const address = (fields) =>
  `#${new URLSearchParams(Object.entries(fields).filter(([, value]) => value))}`;

/** The address of the present route with `changes`. */
export const link = (changes) => address({ ...route(), ...changes });

/** Shows an address. The present one is read again, and is not added to the history twice. */
export function open(to) {
  savePlace();
  if (to !== link({})) history.pushState(null, "", to);
  dispatchEvent(new PopStateEvent("popstate"));
}

export const go = (changes) => open(link(changes));

/** Corrects the present entry of the history, and leaves the screen as it is. */
export const amend = (changes) => history.replaceState(history.state, "", link(changes));
