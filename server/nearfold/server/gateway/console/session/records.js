// What this browser keeps of each session that it has opened. It outlives the tab, and all tabs
// share it. The API key is not here.

const PREFIX = "nearfold-session ";

export const readRecord = (id) => JSON.parse(localStorage.getItem(PREFIX + id));

export const writeRecord = (id, record) =>
  localStorage.setItem(PREFIX + id, JSON.stringify(record));

export const removeRecord = (id) => localStorage.removeItem(PREFIX + id);

export const recordedIds = () =>
  Object.keys(localStorage)
    .filter((key) => key.startsWith(PREFIX))
    .map((key) => key.slice(PREFIX.length));

/** Calls `changed` whenever another tab writes or removes this record. */
export function watchRecord(id, changed, signal) {
  addEventListener("storage", ({ key }) => key === PREFIX + id && changed(), { signal });
}
