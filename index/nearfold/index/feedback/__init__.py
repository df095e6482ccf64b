"""Learning what a user means from marks: `fit` a model, then `rank` a corpus by it."""

from nearfold.index.feedback.method import Method, fit
from nearfold.index.feedback.methods.plain import Nearest
from nearfold.index.feedback.model import Evidence, Model
from nearfold.index.feedback.paging import contenders, rank, relevant_slots
from nearfold.index.feedback.pool import CandidateSource
from nearfold.index.feedback.stats import SAMPLE_SIZE, CollectionStats

__all__ = [
    "SAMPLE_SIZE",
    "CandidateSource",
    "CollectionStats",
    "Evidence",
    "Method",
    "Model",
    "Nearest",
    "contenders",
    "fit",
    "rank",
    "relevant_slots",
]
