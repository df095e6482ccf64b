// A session as the server holds it, and the calls that change it.

import { itemOf, itemsOf } from "../items/payload.js";
import { ApiError, call } from "../shell/api.js";
import { route } from "../shell/route.js";
import { Draft } from "./draft.js";
import { IRRELEVANT, RELEVANT } from "./verdicts.js";

const ITEMS_AT_ONCE = 200; // Keeps a reply of large payloads within what HTTP allows.
const LONGEST_TITLE = 200;
const MOVED_ON =
  "the session had moved on, in another tab or by a call whose reply was lost, so that was not " +
  "done. This is the session now, with your unsent marks";

export class Session {
  /** Every item met so far, by id. */
  #known = new Map();
  /** The last reply to GetSession. */
  state = null;
  /** The version that is on the screen. Every change expects it. */
  version = -1;

  /** `show` puts a newly read state on the screen. */
  constructor(id, show, signal) {
    Object.assign(this, { id, show, signal, draft: new Draft(id) });
  }

  call(name, request = {}) {
    return call(name, { session: this.id, ...request }, this.signal);
  }

  /** Reads the session and shows it, if it has changed. Returns whether it had. */
  async refresh() {
    const state = await this.call("Session/GetSession", { omitVectors: true });
    const { collection, page, round } = state.session;
    const version = Number(state.session.version);
    if (version <= this.version) return false;

    const whole = !state.parts?.omitPayloads && !state.parts?.payloadFields.length;
    if (whole) for (const item of itemsOf(page?.items)) this.#known.set(item.id, item);
    const needed = [page?.items?.ids ?? [], state.sample, idsOf(state.examples)];
    await this.meet(needed.flat(), collection);
    if (version < this.state?.session.version) return false; // A later read has overtaken it.

    const pairs = (mark) => idsOf(state[mark]).map((id) => [id, mark]);
    this.draft.follow(version, round, new Map([RELEVANT, IRRELEVANT].flatMap(pairs)));
    if (!this.state) this.draft.opened(this.#about(state));
    this.state = state;
    await this.show();
    this.version = Math.max(this.version, version);
    return true;
  }

  async isGone() {
    const read = this.call("Session/GetSession", { omitVectors: true });
    return (await read.catch((error) => error)).code === "NOT_FOUND";
  }

  /** Reads the items that have not been met yet. */
  async meet(ids, collection = this.state.session.collection) {
    const unknown = [...new Set(ids)].filter((id) => !this.#known.has(id));
    while (unknown.length) {
      const request = { collection, ids: unknown.splice(0, ITEMS_AT_ONCE) };
      const { items } = await call("Item/Get", request, this.signal);
      for (const item of itemsOf(items)) this.#known.set(item.id, item);
    }
  }

  /** An example may be a bare vector, and a marked item may have been deleted since. */
  itemOf(id) {
    return this.#known.get(id) ?? { ...itemOf(id), caption: id ? "Deleted" : "A vector" };
  }

  /** Sends the unsent marks as a round. */
  async send(options) {
    const marks = this.draft.post();
    const request = { [RELEVANT]: [], [IRRELEVANT]: [], withdraw: [], ...options };
    for (const [id, mark] of marks) request[mark || "withdraw"].push({ id });
    await this.#change("Feedback", request);
    this.draft.delivered(marks);
  }

  undoRound() {
    return this.#change("Undo", {});
  }

  /** What is marked must be sent first, or the sample could hold it. */
  async drawSample(size) {
    if (this.draft.unsent.size) await this.send({ keepPage: true });
    await this.#change("SampleSession", { size });
  }

  async close() {
    await this.call("Session/CloseSession");
    this.draft.forget();
  }

  #about({ session, examples }) {
    const [first] = examples.map(({ id }) => this.itemOf(id));
    const title = (session.text || first.caption || first.id).slice(0, LONGEST_TITLE);
    return { collection: route().collection, title, like: first?.id };
  }

  async #change(name, request) {
    const expectedVersion = this.version;
    const requestId = this.draft.requestId(name, request, expectedVersion);
    try {
      await this.call(`Session/${name}`, { ...request, requestId, expectedVersion });
    } catch (error) {
      if (error.code !== "FAILED_PRECONDITION") throw error;
      this.draft.refused();
      await this.refresh();
      throw this.version === expectedVersion ? error : new ApiError(error.code, MOVED_ON);
    }
    this.draft.confirmed();
    await this.refresh();
  }
}

export const idsOf = (examples) => examples.map(({ id }) => id).filter(Boolean);
