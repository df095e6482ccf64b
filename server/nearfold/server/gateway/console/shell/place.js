// The user's place within a view, such as how far it is scrolled. Each entry of the history holds
// its own, so Back, Forward and a reload come back to it.

const SAVE_MS = 200; // Browsers refuse a page that rewrites its history much more often.

/** Each view's last place. A new entry about the same subject starts there. */
const latest = new Map();
let unsaved = null;

export class Place {
  /** `subject` is the part of the route that decides what the view shows. */
  constructor(view, subject, signal) {
    const about = JSON.stringify([view, subject]);
    this.kept = [history.state, latest.get(view)].find((one) => one?.about === about) ?? { about };
    this.signal = signal;
    latest.set(view, this.kept);
  }

  keep(changes) {
    if (this.signal.aborted) return;
    Object.assign(this.kept, changes);
    if (!unsaved) setTimeout(savePlace, SAVE_MS);
    unsaved = this;
  }

  /** Scrolls to the place, and follows the user from there. Call it once the view is drawn. */
  resume() {
    scrollTo(0, this.kept.scroll ?? 0);
    addEventListener("scroll", () => this.keep({ scroll: scrollY }), { signal: this.signal });
    this.keep({});
  }
}

export function savePlace() {
  if (unsaved && !unsaved.signal.aborted) history.replaceState(unsaved.kept, "");
  unsaved = null;
}

history.scrollRestoration = "manual"; // The browser would scroll before the view has its items.
addEventListener("beforeunload", savePlace);
addEventListener("click", ({ target }) => target.closest("a") && savePlace());
