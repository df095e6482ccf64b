"""Relevance feedback: `fit` turns a user's marks into a `Model`, which finds and scores rows."""

from nearfold.index.feedback.method import Method, fit
from nearfold.index.feedback.model import Evidence, Model
from nearfold.index.feedback.stats import SAMPLE_SIZE, CollectionStats
from nearfold.index.feedback.words import Texts

__all__ = ["SAMPLE_SIZE", "CollectionStats", "Evidence", "Method", "Model", "Texts", "fit"]
