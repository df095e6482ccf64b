// A window onto a square that can be enlarged. It pans by scrolling, or by dragging.

import { h } from "../shell/dom.js";

const STEP = 1.6;
const LARGEST = 16;
const WHEEL_RATE = 0.005; // For each pixel of the wheel's travel.

/** Returns the window and its buttons. */
export function zoomable(square) {
  const frame = h("div.frame", {}, square);
  let zoom = 1;

  /** Keeps what is at `x`, `y` of the window in its place. */
  function zoomBy(factor, x = frame.clientWidth / 2, y = frame.clientHeight / 2) {
    const { scrollLeft, scrollTop } = frame;
    const before = zoom;
    zoom = Math.min(Math.max(zoom * factor, 1), LARGEST);
    square.style.setProperty("--zoom", zoom);
    frame.scrollTo(((scrollLeft + x) * zoom) / before - x, ((scrollTop + y) * zoom) / before - y);
  }

  // A pinch on a touchpad comes as the wheel with Ctrl.
  frame.addEventListener("wheel", (event) => {
    if (!event.ctrlKey) return;
    event.preventDefault();
    const { left, top } = frame.getBoundingClientRect();
    zoomBy(Math.exp(-event.deltaY * WHEEL_RATE), event.clientX - left, event.clientY - top);
  });
  frame.addEventListener("pointermove", ({ pointerType, buttons, movementX, movementY }) => {
    if (pointerType === "mouse" && buttons === 1) frame.scrollBy(-movementX, -movementY);
  });

  const button = (name, sign, factor) =>
    h(
      "button",
      { "aria-label": name, title: name, "data-repeats": true, onclick: () => zoomBy(factor) },
      sign,
    );
  return { frame, buttons: [button("Zoom out", "−", 1 / STEP), button("Zoom in", "+", STEP)] };
}
