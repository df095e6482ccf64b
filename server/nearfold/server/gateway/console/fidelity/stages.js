// A table of accuracy, beta and eta, with a row for each stage of a search.

import { grouped, h } from "../shell/dom.js";

const STAGES = {
  projection: ["Projection", "Exact search in the reduced space"],
  candidates: ["Candidates", "The index's first k, before the re-rank"],
  results: ["Results", "What callers get"],
  feedback: ["Feedback", "The pages of sessions"],
};
const MEASURES = {
  accuracy: ["Accuracy", "True neighbours found; 1 is best"],
  beta: ["Beta", "Weighted by rank; 1 is best"],
  eta: ["Eta", "Their disorder; 0 is best"],
};

export const figure = (value) => value?.toFixed(3) ?? "–";

/** Returns false when no stage was measured. */
export function stageTable(stages) {
  const heading = (scope, [name, meaning]) => h("th", { scope }, name, h("small", {}, meaning));
  const row = (stage) =>
    h(
      "tr",
      { "data-stage": stage },
      heading("row", STAGES[stage]),
      Object.keys(MEASURES).map((measure) =>
        h(`td.${measure}`, {}, estimate(stages[stage][measure])),
      ),
      h("td.queries", {}, grouped(stages[stage].queries)),
    );
  const measured = Object.keys(STAGES).filter((stage) => stages[stage]);
  const columns = [["Stage"], ...Object.values(MEASURES), ["Queries"]];
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      columns.map((column) => heading("col", column)),
    ),
  );
  return measured.length > 0 && h("table.stages", {}, head, h("tbody", {}, measured.map(row)));
}

function estimate(value) {
  if (!value) return figure();
  return [
    h("strong", {}, figure(value.mean)),
    h("small", { title: "95% interval" }, `${figure(value.low)} to ${figure(value.high)}`),
    h("meter", { value: value.mean, "aria-hidden": true }),
  ];
}
