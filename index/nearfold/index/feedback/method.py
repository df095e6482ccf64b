"""The choice of a feedback method and its parameters."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import get_args

import numpy as np

from nearfold.index.errors import InvalidInputError
from nearfold.index.feedback.methods.aqk_retrieval import IndexedAqk
from nearfold.index.feedback.methods.mars import Mars
from nearfold.index.feedback.methods.parzen import Factor, Parzen
from nearfold.index.feedback.methods.pfrl import Pfrl
from nearfold.index.feedback.methods.plain import Plain
from nearfold.index.feedback.methods.words_only import WordsOnly
from nearfold.index.feedback.model import Evidence, Model
from nearfold.index.feedback.stats import CollectionStats

_METHODS: dict[str, tuple[Callable[..., Model], tuple[str, ...]]] = {
    "aqk": (IndexedAqk.fit, ()),
    "aqk-parzen": (Parzen.fit, ("sigma", "tau", "factor", "degree")),
    "mars": (Mars.fit, ("alpha", "beta", "gamma")),
    "pfrl": (Pfrl.fit, ("sharpness", "window")),
}

_WIDTHS = (1e-45, 1e45)
"""Spans the distances between float32 vectors, and keeps their squared ratios within float64."""
_WEIGHTS = (0, 1e6)
_RANGES = {
    **dict.fromkeys(("sigma", "tau"), _WIDTHS),
    **dict.fromkeys(("alpha", "beta", "gamma", "sharpness"), _WEIGHTS),
    "degree": (1, 100),
    "window": (1, 1_000_000),
}


@dataclass(frozen=True)
class Method:
    """A method's name and those of its parameters that are not left to their defaults.

    "aqk" has none. "aqk-parzen" has the widths `sigma` and `tau`, the form of c(x) as `factor`,
    and a `degree` that selects the polynomial kernel. "mars" has Rocchio's `alpha`, `beta` and
    `gamma`. "pfrl" has `sharpness` (T) and `window` (C).
    """

    name: str = "aqk"
    sigma: float | None = field(default=None, kw_only=True)
    tau: float | None = field(default=None, kw_only=True)
    factor: Factor | None = field(default=None, kw_only=True)
    degree: int | None = field(default=None, kw_only=True)
    alpha: float | None = field(default=None, kw_only=True)
    beta: float | None = field(default=None, kw_only=True)
    gamma: float | None = field(default=None, kw_only=True)
    sharpness: float | None = field(default=None, kw_only=True)
    window: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.name not in _METHODS:
            raise InvalidInputError(f'method is "{self.name}"; use one of {", ".join(_METHODS)}')
        _, accepted = _METHODS[self.name]
        for key, value in self.parameters.items():
            if key not in accepted:
                takes = ", ".join(accepted) or "no parameters"
                raise InvalidInputError(f'method "{self.name}" has no {key}; it takes {takes}')
            _check(key, value)
        if self.sigma is not None and self.degree is not None:
            raise InvalidInputError(
                "sigma is for the Gaussian kernel and degree for the polynomial one; give only one"
            )

    @property
    def learns_from_words(self) -> bool:
        return self.name == "aqk"

    @property
    def parameters(self) -> dict[str, float | str]:
        """Those that were given: `Method(name, **parameters)` is this method again."""
        given = vars(self).items()
        return {key: value for key, value in given if key != "name" and value is not None}


def _check(key: str, value: float | str) -> None:
    if key == "factor":
        if value not in get_args(Factor):
            forms = ", ".join(get_args(Factor))
            raise InvalidInputError(f'factor is "{value}"; use one of {forms}')
        return
    low, high = _RANGES[key]
    whole = key in ("degree", "window")
    if isinstance(value, str) or not low <= value <= high or (whole and value % 1):
        kind = "a whole number" if whole else "a number"
        raise InvalidInputError(f"{key} is {value!r}; it must be {kind} from {low:g} to {high:g}")


def fit(method: Method, evidence: Evidence, stats: CollectionStats) -> Model:
    """Learns from the evidence. One example and nothing else is a plain search under every method.

    With no example, the mean of the relevant marks stands in for one.
    """
    if not len(evidence.examples):
        if not evidence.relevant.any():
            return WordsOnly.fit(evidence)
        mean = evidence.marked[evidence.relevant].mean(axis=0, dtype=np.float64, keepdims=True)
        evidence = replace(evidence, examples=mean.astype(np.float32))
    if len(evidence.examples) == 1 and not len(evidence.marked) and not evidence.texts:
        query = evidence.examples if evidence.queries is None else evidence.queries
        return Plain(evidence.examples, query, stats.spread)
    fit_method, _ = _METHODS[method.name]
    model = fit_method(evidence, stats, **method.parameters)
    return replace(model, neglected=evidence.neglected()) if len(evidence.examples) > 1 else model
