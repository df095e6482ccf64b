// The Fidelity view: how right the answers are on live traffic, and in an evaluation run now.

import { call } from "../shell/api.js";
import { fill, h } from "../shell/dom.js";
import { Place } from "../shell/place.js";
import { attempt } from "../shell/tasks.js";
import { evaluationPanel } from "./evaluation.js";
import { livePanel } from "./live.js";
import { panel } from "./panel.js";
import { stageTable } from "./stages.js";

export async function fidelity(root, route, signal) {
  const { collection, where, session } = route;
  const live = await livePanel(collection, signal);
  const place = new Place("fidelity", [collection, where], signal);
  const evaluation = evaluationPanel(route, place, signal);
  const own = session && sessionPanel(session, signal);
  fill(root, h("div.fidelity", {}, live, evaluation.element, own));
  place.resume();
  await evaluation.open();
}

function sessionPanel(session, signal) {
  const outcome = h("div", { "aria-live": "polite" });
  const run = () =>
    attempt(element, async () => {
      const { report } = await call("Fidelity/EvaluateSession", { session }, signal);
      fill(outcome, stageTable({ feedback: report.results }));
    });
  const about = "Compares the page that your marks now give with a ranking of every item.";
  const check = h("button", { onclick: run }, "Check the page");
  const element = panel("own", "Your session", about, check, outcome);
  return element;
}
