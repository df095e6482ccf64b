// The Fidelity view: how right the answers are on live traffic, and in an evaluation run now.

import { call } from "./api.js";
import { fill, h, notice, submitting } from "./dom.js";
import { parseFilter } from "./filter.js";
import { figure, stageTable } from "./stages.js";
import { startSession } from "./start.js";
import { attempt, sentence } from "./tasks.js";

const REFRESH_MS = 3000;

export async function fidelity(root, { collection, where, session }, signal) {
  const live = h("div");
  const read = () => call("Fidelity/GetFidelity", { collection }, signal);
  let shown = "";

  function show(reply) {
    // Drawing the same figures again would drop the user's selection.
    if (shown !== JSON.stringify(reply)) fill(live, liveFigures(reply));
    shown = JSON.stringify(reply);
  }

  async function refresh() {
    if (signal.aborted) return;
    if (!document.hidden) show(await read().catch((error) => ({ fault: sentence(error) })));
    setTimeout(refresh, REFRESH_MS);
  }

  show(await read());
  setTimeout(refresh, REFRESH_MS);
  fill(
    root,
    h(
      "div.fidelity",
      {},
      panel(
        "live",
        "Live",
        "A sample of real searches is answered again exactly, in the background.",
        live,
      ),
      evaluation(collection, where, signal),
      session && sessionEvaluation(session, signal),
    ),
  );
}

function panel(name, title, about, ...content) {
  return h(`section.panel.${name}`, {}, h("h1", {}, title), h("p.muted", {}, about), content);
}

function liveFigures(reply) {
  if (reply.fault) return h("p.error", { role: "alert" }, reply.fault, " Trying again.");
  const promise = `Callers asked for a recall of ${figure(reply.promisedRecall)} on average. `;
  const effort = `Searches now run at ${reply.effort.toFixed(2)} times their calibrated effort.`;
  const table = stageTable(reply);
  if (!table)
    return notice(
      "No searches sampled yet",
      h("p", {}, "Figures appear as the collection is searched."),
    );
  return [table, reply.results && h("p.muted", {}, promise, effort)];
}

function evaluation(collection, where, signal) {
  const outcome = h("div", { "aria-live": "polite" });
  const field = (label, name, value, limits) =>
    h("label", {}, label, h("input", { type: "number", name, value, required: true, ...limits }));

  const run = ({ k, sample, targetRecall }) =>
    attempt(element, async () => {
      const request = {
        collection,
        k: +k,
        sample: +sample,
        targetRecall: +targetRecall,
        filter: parseFilter(where),
      };
      const { report } = await call("Fidelity/Evaluate", request, signal);
      fill(outcome, stageTable(report), worstQueries(report.worst, signal));
    });

  const form = h(
    "form.bar",
    { onsubmit: submitting(run) },
    field("Neighbours (k)", "k", 10, { min: 1 }),
    field("Queries", "sample", 200, { min: 1 }),
    field("Target recall", "targetRecall", 0.99, { min: 0.01, max: 1, step: "any" }),
    h("button.primary", {}, "Evaluate"),
  );
  const about = [
    "Stored items stand in for queries, and each stage is compared with exact search",
    where && [", under the filter ", h("code", {}, where)],
    ".",
  ];
  const element = panel("evaluation", "Evaluate", about, form, outcome);
  return element;
}

function worstQueries(worst, signal) {
  if (!worst.length) return h("p.muted", {}, "No query's results missed a neighbour.");
  const entry = ({ id, beta }) =>
    h(
      "button",
      { title: "Start a session from it", onclick: () => startSession(id, signal) },
      id,
      h("small", {}, `beta ${figure(beta)}`),
    );
  return [h("h2", {}, "Worst queries"), h("div.bar.worst", {}, worst.map(entry))];
}

function sessionEvaluation(session, signal) {
  const outcome = h("div", { "aria-live": "polite" });
  const run = () =>
    attempt(element, async () => {
      const { report } = await call("Fidelity/EvaluateSession", { session }, signal);
      fill(outcome, stageTable({ feedback: report.results }));
    });
  const about = "Compares the page that your marks now give with a ranking of every item.";
  const element = panel(
    "own",
    "Your session",
    about,
    h("button", { onclick: run }, "Check the page"),
    outcome,
  );
  return element;
}
