"""Measures a session's page against exhaustive ranking."""

from dataclasses import replace

from nearfold.index.fidelity.pages import compare_scores
from nearfold.index.fidelity.stages import Stage
from nearfold.index.query.evaluate import Evaluation
from nearfold.index.sessions.state import SessionState
from nearfold.index.values.options import EXACT, IDS_ONLY


def evaluate_session(state: SessionState) -> Evaluation:
    """Ranks the last round again, and compares that with its model's ranking of every item."""
    retriever, options = replace(state.retriever(), monitored=False), state.page_options()

    def page(target_recall: float) -> dict[str, float]:
        hits = state.reader.search(
            retriever, replace(options, target_recall=target_recall), IDS_ONLY
        )
        return dict(zip(hits.items.ids, hits.scores, strict=True))

    comparison = compare_scores(page(EXACT), page(options.target_recall))
    return Evaluation(options.k, {Stage.RESULTS: comparison}, [])
