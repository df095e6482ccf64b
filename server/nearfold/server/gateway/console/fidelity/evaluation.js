// An evaluation that the user runs. Its settings are in the route, and its report in the place.

import { FilterBox } from "../filter/box.js";
import { Fields } from "../filter/fields.js";
import { startSession } from "../session/start.js";
import { call } from "../shell/api.js";
import { fill, h, notice, submitting } from "../shell/dom.js";
import { amend, go } from "../shell/route.js";
import { attempt } from "../shell/tasks.js";
import { panel } from "./panel.js";
import { figure, stageTable } from "./stages.js";

export function evaluationPanel(route, place, signal) {
  const { collection, where = "", k = 10, sample = 200, recall = 0.99 } = route;
  const box = new FilterBox(where, new Fields(collection, signal), signal);
  const outcome = h("div", { "aria-live": "polite" });

  function show(evaluation) {
    const { report, filter, settings } = evaluation;
    const start = (id) => startSession({ collection, filter, id }, signal);
    fill(outcome, findings(report, settings, start));
    place.keep({ evaluation });
  }

  async function evaluate(settings) {
    const filter = await box.read();
    const { k, sample, recall } = settings;
    const request = { collection, filter, k: +k, sample: +sample, targetRecall: +recall };
    const { report } = await call("Fidelity/Evaluate", request, signal);
    show({ report, filter, settings });
  }

  function run(settings) {
    const { typed } = box;
    if (typed !== where) return go({ where: typed, run: "now" }); // What the box shows must count.
    return attempt(element, () => evaluate(settings));
  }

  const field = (label, name, value, limits) =>
    h("label", {}, label, h("input", { type: "number", name, value, required: true, ...limits }));
  const form = h(
    "form.bar",
    { onsubmit: submitting(run), oninput: ({ target }) => amend({ [target.name]: target.value }) },
    field("Neighbours (k)", "k", k, { min: 1 }),
    field("Queries", "sample", sample, { min: 1 }),
    field("Target recall", "recall", recall, { min: 0.01, max: 1, step: "any" }),
    h("button.primary", {}, "Evaluate"),
  );
  const about = "Stored items stand in for queries, and each stage is compared with exact search.";
  const element = panel("evaluation", "Evaluate", about, box.element, box.notes, form, outcome);
  if (place.kept.evaluation) show(place.kept.evaluation);

  /** Checks the filter, once the panel is on the screen. */
  async function open() {
    amend({ run: "" });
    try {
      await box.read();
    } catch (error) {
      return box.refuse(error);
    }
    if (route.run) form.requestSubmit();
  }
  return { element, open };
}

function findings(report, { k, recall }, start) {
  if (!report.results?.accuracy) {
    const why = "No query has a neighbour: no item matches the filter, or none but the query.";
    return notice("Nothing to measure", h("p", {}, why));
  }
  const entry = ({ id, beta }) =>
    h(
      "button",
      { title: "Start a session from it", onclick: () => start(id) },
      id,
      h("small", {}, `beta ${figure(beta)}`),
    );
  const worst = report.worst.length
    ? [h("h2", {}, "Worst queries"), h("div.bar.worst", {}, report.worst.map(entry))]
    : h("p.muted", {}, "No query's results missed a neighbour.");
  return [h("h2", {}, `At k = ${k} and a target recall of ${recall}`), stageTable(report), worst];
}
