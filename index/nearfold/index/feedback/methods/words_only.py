"""The default method's model while a session that began with words alone has no relevant vector."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nearfold.index.arrays import Floats, Slots, Vectors
from nearfold.index.feedback.calibration import Calibration
from nearfold.index.feedback.model import Evidence, Model
from nearfold.index.feedback.pool import Pool
from nearfold.index.feedback.source import CandidateSource
from nearfold.index.feedback.words import fit_words
from nearfold.index.text.bm25 import TermQuery


@dataclass(frozen=True)
class WordsOnly(Model):
    """Ranks by the words' estimate m, as eq. 9 does where there is no query point to be near."""

    words: TermQuery
    calibration: Calibration

    @classmethod
    def fit(cls, evidence: Evidence) -> Self:
        assert evidence.texts
        words = fit_words(evidence.texts, 1.0)
        calibration = Calibration.of(words.level, 1, len(evidence.marked), with_words=True)
        return cls(evidence.examples, words.query, calibration)

    @property
    def uses_text(self) -> bool:
        return True

    def score(self, vectors: Vectors) -> tuple[Floats, Floats]:
        """Vectors have no words, so they all tie."""
        return self._scored(np.zeros(len(vectors)))

    def candidates(self, source: CandidateSource, k: int, target_recall: float) -> Pool:
        best = source.best_by_text(self.words, k)
        return self.pool(source, best if len(best) == k else source.slots())

    def _score_rows(self, source: CandidateSource, slots: Slots) -> tuple[Floats, Floats]:
        return self._scored(source.text_scores(self.words, slots))

    def _scored(self, m: Floats) -> tuple[Floats, Floats]:
        return -m, self.calibration.chances(m)
