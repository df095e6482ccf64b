"""Measures a session's page against exhaustive ranking."""

from nearfold.index.fidelity.stages import Stage
from nearfold.index.query.evaluate import Evaluation
from nearfold.index.sessions.service import SessionState


def evaluate_session(state: SessionState) -> Evaluation:
    """Ranks the last round again, and compares that with its model's ranking of every item."""
    options = state.page_options()
    return Evaluation(options.k, {Stage.RESULTS: state.reader.judge(state.ranker(), options)}, [])
