// The monitor's figures for real traffic, read again every few seconds.

import { call } from "../shell/api.js";
import { fill, h, notice } from "../shell/dom.js";
import { sentence } from "../shell/tasks.js";
import { panel } from "./panel.js";
import { figure, stageTable } from "./stages.js";

const REFRESH_MS = 3000;

export async function livePanel(collection, signal) {
  const live = h("div");
  const read = () => call("Fidelity/GetFidelity", { collection }, signal);
  let shown = "";

  function show(reply) {
    // Drawing the same figures again would drop the user's selection.
    if (shown !== JSON.stringify(reply)) fill(live, figures(reply));
    shown = JSON.stringify(reply);
  }

  async function refresh() {
    if (signal.aborted) return;
    if (!document.hidden) show(await read().catch((error) => ({ fault: sentence(error) })));
    setTimeout(refresh, REFRESH_MS);
  }

  show(await read());
  setTimeout(refresh, REFRESH_MS);
  const about = "The monitor answers a sample of real searches again exactly, in the background.";
  return panel("live", "Live", about, live);
}

function figures(reply) {
  if (reply.fault) return h("p.error", { role: "alert" }, reply.fault, " Trying again.");
  if (reply.monitorOff) {
    const flag = h("code", {}, "--monitor-budget");
    const advice = ["To get live figures, start the server with a ", flag, " above 0."];
    return notice("The monitor is off", h("p", {}, advice, " Evaluate works without it."));
  }
  const table = stageTable(reply);
  if (!table) {
    const advice = "Figures appear as the collection is searched by vector.";
    return notice("No searches sampled yet", h("p", {}, advice));
  }
  const promise = `Callers asked for a recall of ${figure(reply.promisedRecall)} on average. `;
  const effort = `Searches now run at ${reply.effort.toFixed(2)} times their calibrated effort.`;
  return [table, reply.results && h("p.muted", {}, promise, effort)];
}
