// The pane that estimates how many relevant items are still unfound, with the sample that it
// goes by.

import { counted, grouped, h } from "../shell/dom.js";
import { markableCard } from "./hits.js";

const SAMPLE_SIZE = 96;

export const remaining = {
  card: markableCard,

  async read(view) {
    const { session } = view;
    const left = await session.call("Session/EstimateRemaining");
    const draw = () => view.change(() => session.drawSample(SAMPLE_SIZE));
    const words = session.state.sample.length ? "Draw another sample" : "Draw a sample";
    const head = h(
      "section.estimate",
      {},
      h("h2", {}, `${grouped(left.found)} found. ${headline(left)}`),
      h("p.muted", {}, advice(left)),
      left.unmarked > 0 && !left.pending && h("button", { onclick: draw }, words),
    );
    return { items: session.state.sample.map((id) => session.itemOf(id)), head };
  },
};

function headline({ estimate, low, high, unmarked }) {
  if (!unmarked) return "No item is left to mark.";
  if (estimate === undefined) return `${counted(unmarked, "item")} unmarked.`;
  const interval = `90% interval: ${grouped(low)} to ${grouped(high)}`;
  return `About ${grouped(Math.round(estimate))} still unfound (${interval}).`;
}

function advice({ sampled, pending }) {
  if (pending) {
    const progress = `${grouped(sampled)} marked, ${grouped(pending)} to go.`;
    return `${progress} Mark the sample from the top down, skipping none, and save the marks.`;
  }
  if (sampled) return `From ${counted(sampled, "sampled item")}. More would narrow the interval.`;
  return `To learn how many relevant items remain, mark a random sample of up to ${SAMPLE_SIZE}.`;
}
