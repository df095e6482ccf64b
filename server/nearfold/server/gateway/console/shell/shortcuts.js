// Single-key shortcuts, which give way to typing, to dialogs and to the browser's own.

/** Binds `actions`, by the lower-case name of their key, until `signal` aborts. */
export function bindKeys(actions, signal) {
  const pressed = (event) => {
    const key = event.key?.toLowerCase();
    if (!Object.hasOwn(actions, key) || isTaken(event)) return;
    event.preventDefault();
    if (!event.repeat || key.startsWith("arrow")) actions[key]();
  };
  document.addEventListener("keydown", pressed, { signal });
}

function isTaken({ key, target, ctrlKey, metaKey, altKey }) {
  if (ctrlKey || metaKey || altKey || document.querySelector("dialog[open]")) return true;
  return target.matches(key === "Enter" ? "input, select, button, a, summary" : "input, select");
}
