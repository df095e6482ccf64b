// The frame around each part of the Fidelity view.

import { h } from "../shell/dom.js";

export const panel = (name, title, about, ...content) =>
  h(`section.panel.${name}`, {}, h("h1", {}, title), h("p.muted", {}, about), content);
