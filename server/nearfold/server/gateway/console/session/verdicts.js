// The two marks, and the buttons on a card that give them.

import { h } from "../shell/dom.js";

// Each is also the name of a field in the API, and of a class in the styles.
export const RELEVANT = "relevant";
export const IRRELEVANT = "irrelevant";

export const WORDS = { [RELEVANT]: "Relevant", [IRRELEVANT]: "Not relevant" };
export const SIGNS = { [RELEVANT]: "✓", [IRRELEVANT]: "✕" };

export function verdictButtons(choose, ...others) {
  const button = (mark) =>
    h(
      `button.${mark}`,
      { tabindex: -1, "aria-label": WORDS[mark], title: WORDS[mark], onclick: () => choose(mark) },
      SIGNS[mark],
    );
  return h("div.verdict", {}, button(RELEVANT), button(IRRELEVANT), others);
}

export function paintCard(card, mark, unsent) {
  // The list of marks may have thousands of cards, and most stay as they are.
  if (card.dataset.mark === mark && card.hasAttribute("data-unsent") === unsent) return;
  card.dataset.mark = mark;
  card.toggleAttribute("data-unsent", unsent);
  for (const one of [RELEVANT, IRRELEVANT]) {
    card.querySelector(`button.${one}`).ariaPressed = one === mark;
  }
}
