// A session's stack of unsent actions, on top of the marks that the server was last seen to hold.
//
// An action is a list of `[id, mark]`, where the mark "" withdraws. What is unsent is always worked
// out as the difference from the server's marks, so nothing that has arrived is sent again.

import { randomId } from "../shell/api.js";
import { TAB } from "../shell/tab.js";
import { readRecord, recordedIds, removeRecord, writeRecord } from "./records.js";

const MOST_KEPT = 30;

const BLANK = {
  /** The session as last seen. */
  version: -1,
  round: 0,
  sent: [],
  /** The actions, oldest first, and those that Undo has taken off. */
  done: [],
  undone: [],
  /** Whether the first action holds the marks of a round that was undone. */
  restored: false,
  /** The last change that was asked of the server: `{name, body, requestId, version}`. */
  asked: null,
  /** The tab that the server has told of making that change. */
  confirmedTo: null,
  /** The marks that were posted since the session was last seen to change. */
  posted: [],
  /** The tab that asked for each round, by its number. */
  senders: {},
};

export class Draft {
  constructor(id) {
    this.id = id;
  }

  /** Every session that this browser has opened, the last used first. */
  static recent() {
    const used = recordedIds().map((id) => [readRecord(id).usedAt, new Draft(id)]);
    return used.sort(([a], [b]) => b - a).map(([, draft]) => draft);
  }

  /** It is read afresh each time, since another tab may have written it. */
  get record() {
    return { ...BLANK, ...readRecord(this.id) };
  }

  /** Each item's mark, sent or not. */
  get marks() {
    const { sent, done } = this.record;
    return new Map([...new Map([...sent, ...done.flat()])].filter(([, mark]) => mark));
  }

  /** The marks that differ from the server's. */
  get unsent() {
    const { sent, done } = this.record;
    return new Map(differences(new Map(sent), new Map(done.flat())));
  }

  /** What Undo takes back next: an "action", a "round", or nothing. */
  get undoes() {
    const { done, restored, round } = this.record;
    if (round && done.length === Number(restored)) return "round";
    return done.length ? "action" : "";
  }

  get ownsRound() {
    const { senders, round } = this.record;
    return senders[round] === TAB;
  }

  mark(id, mark) {
    if ((this.marks.get(id) ?? "") === mark) return;
    this.#update({ done: [...this.record.done, [[id, mark]]], undone: [] });
  }

  /** Takes off the last action, and returns it. */
  undo() {
    const { done, undone, restored } = this.record;
    const action = done.at(-1);
    const rest = done.slice(0, -1);
    this.#update({
      done: rest,
      undone: [...undone, action],
      restored: restored && rest.length > 0,
    });
    return action;
  }

  /** Takes off the last action for good. */
  discard() {
    this.#update({ done: this.record.done.slice(0, -1) });
  }

  /** Puts back the action that was taken off last, if any, and returns it. */
  redo() {
    const { done, undone } = this.record;
    const action = undone.at(-1);
    if (action) this.#update({ done: [...done, action], undone: undone.slice(0, -1) });
    return action;
  }

  /** The id for a change. Asking for the same change again gives the same id, so it counts once. */
  requestId(name, request, version) {
    const { asked } = this.record;
    const body = JSON.stringify(request);
    const again = asked?.name === name && asked.body === body && asked.version === version;
    const requestId = again ? asked.requestId : randomId();
    this.#update({ asked: { name, body, requestId, version }, confirmedTo: null });
    return requestId;
  }

  /** Returns the unsent marks, and notes that they may now reach the server. */
  post() {
    const { unsent } = this;
    this.#update({ posted: [...this.record.posted, ...unsent] });
    return unsent;
  }

  /** Only a reply shows that the next version is this tab's, and not a program's. */
  confirmed() {
    this.#update({ confirmedTo: TAB });
  }

  refused() {
    this.#update({ asked: null });
  }

  /** Drops marks that the server has answered for. It passes over those on deleted items. */
  delivered(marks) {
    const { unsent } = this;
    const passedOver = (id) => unsent.has(id) && unsent.get(id) === marks.get(id);
    this.#update({ done: without(this.record.done, passedOver) });
  }

  /** Moves on to the session as the server has it, unless another tab has done so. */
  follow(version, round, sent) {
    const before = this.record;
    if (version <= before.version) return;
    const stack = afterChange(before, version, round, sent);
    this.#update({ ...stack, version, round, sent: [...sent], asked: null, posted: [] });
  }

  /** Makes this the most recent session. It is listed by `{collection, title, like}`. */
  opened(about) {
    this.#update(about);
    for (const old of Draft.recent().slice(MOST_KEPT)) if (!old.unsent.size) old.forget();
  }

  forget() {
    removeRecord(this.id);
  }

  #update(changes) {
    writeRecord(this.id, { ...this.record, ...changes, usedAt: Date.now() });
  }
}

/** The stack after the session has changed, whether or not the reply to that change came. */
function afterChange(before, version, round, sent) {
  const { asked, confirmedTo, done, undone } = before;
  const ours = confirmedTo && asked?.version === version - 1;
  const sender = round > before.round && { [round]: confirmedTo };
  const senders = ours ? { ...before.senders, ...sender } : {};
  if (round < before.round) {
    // The round's marks come back unsent, so that one wrong mark costs only itself.
    const withdrawn = [...sent.keys()].map((id) => [id, ""]);
    const back = differences(sent, new Map([...withdrawn, ...before.sent]));
    const [earlier, since] = before.restored ? [done.slice(0, 1), done.slice(1)] : [[], done];
    const restored = back.length > 0;
    return {
      done: restored ? [back, ...since] : since,
      undone: [...undone, ...earlier],
      restored,
      senders,
    };
  }
  const actions = [...done, takenBack(before, sent)];
  const unsent = new Map(differences(sent, new Map(actions.flat())));
  return {
    done: without(actions, (id) => !unsent.has(id)),
    undone: [],
    restored: false,
    senders,
  };
}

/** An action that reverses the marks that arrived, but were undone here before that was known. */
function takenBack(before, sent) {
  const [held, standing] = [new Map(before.sent), new Map(before.done.flat())];
  return before.posted
    .filter(([id, mark]) => (sent.get(id) ?? "") === mark && !standing.has(id))
    .map(([id]) => [id, held.get(id) ?? ""]);
}

const differences = (held, wanted) =>
  [...wanted].filter(([id, mark]) => (held.get(id) ?? "") !== mark);

const without = (actions, isDropped) =>
  actions
    .map((action) => action.filter(([id]) => !isDropped(id)))
    .filter((action) => action.length);
