"""Simulates users who want the items of a labelled class, and mark pages accordingly."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearfold.client import Collection
from nearfold.client.inputs import Where

PAGE = 20
ROUNDS = 4


@dataclass(frozen=True)
class User:
    """How one kind of simulated user marks a page."""

    name: str
    rounds: int = ROUNDS
    classes: int = 1
    """How many classes are wanted. The session starts from one item of each."""
    error_rate: float = 0.0
    relevant_marks: tuple[int, int] = (PAGE, PAGE)
    """On each page, the most items marked relevant is drawn from this range."""
    marks_irrelevant: bool = True


ORDINARY = User("marks every item")
USERS = (
    ORDINARY,
    User("10% wrong marks", error_rate=0.1),
    User("1 to 3 relevant marks", relevant_marks=(1, 3), marks_irrelevant=False),
    User("only irrelevant marks", relevant_marks=(0, 0)),
    User("wants two classes", classes=2),
    User("500 marks", rounds=25),
)


@dataclass(frozen=True)
class Need:
    """What one session is after: the items that share a label with one of its examples."""

    user: User
    examples: list[str]
    wanted: frozenset[str]
    seed: int


Marks = tuple[list[str], list[str]]
"""Relevant ids, and irrelevant ones."""

Pages = Generator[list[str], Marks, None]
Pager = Callable[[Need], Pages]
"""Yields a page of ids that it has not shown before, and is sent the marks on it."""


@dataclass(frozen=True)
class Mean:
    """A mean, and half the width of its 95% interval."""

    value: float
    margin: float

    @classmethod
    def of(cls, values: ArrayLike) -> Self:
        """From two or more values, by Student's t."""
        from scipy.special import stdtrit  # Here, so that commands start quickly.

        array = np.asarray(values, np.float64)
        error = array.std(ddof=1) / np.sqrt(len(array))
        return cls(float(array.mean()), float(stdtrit(len(array) - 1, 0.975) * error))

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} ± {self.margin:{spec}}"


def draw_needs(user: User, labels: Mapping[str, str], count: int) -> list[Need]:
    """`count` sessions of ordinary length, or fewer long ones. `labels` has two or more kinds."""
    members: dict[str, list[str]] = {}
    for item, label in labels.items():
        members.setdefault(label, []).append(item)
    classes = {label: frozenset(items) for label, items in members.items()}
    ids, rng = list(labels), np.random.default_rng(0)
    needs = []
    for row in rng.permutation(len(ids))[: max(2, count * ROUNDS // user.rounds)].tolist():
        examples, wanted = [ids[row]], classes[labels[ids[row]]]
        while len(examples) < user.classes:
            if (other := ids[rng.integers(len(ids))]) not in wanted:
                examples, wanted = [*examples, other], wanted | classes[labels[other]]
        needs.append(Need(user, examples, wanted, row))
    return needs


def play(pager: Pager, needs: Sequence[Need]) -> NDArray[np.int64]:
    """The wanted items found on each page, shape (needs, rounds + 1)."""
    return np.array([_play(pager, need) for need in needs], np.int64)


def with_feedback(items: Collection, method: str = "aqk", where: Where | None = None) -> Pager:
    """Pages from a feedback session."""

    def pages(need: Need) -> Pages:
        with items.start_session(
            like=need.examples, k=PAGE, method=method, where=where, with_payloads=False
        ) as session:
            while True:
                session.feedback(*(yield session.page.ids), only_unseen=True)

    return pages


def without_feedback(items: Collection, where: Where | None = None) -> Pager:
    """Pages through a plain search, by distance from the nearest example."""

    def pages(need: Need) -> Pages:
        depth = PAGE * (need.user.rounds + 1)
        hits = sorted(
            (hit.distance, hit.id)
            for example in need.examples
            for hit in items.search(
                like=example, k=depth, where=where, exclude=need.examples, with_payloads=False
            )
        )
        ids = list(dict.fromkeys(item for _, item in hits))
        for start in range(0, depth, PAGE):
            yield ids[start : start + PAGE]

    return pages


def _play(pager: Pager, need: Need) -> list[int]:
    rng = np.random.default_rng(need.seed)
    with closing(pager(need)) as pages:
        shown = [next(pages)]
        for _ in range(need.user.rounds):
            shown.append(pages.send(_mark(need, shown[-1], rng)))
    everything = [*need.examples, *(item for page in shown for item in page)]
    if len(set(everything)) < len(everything):
        raise RuntimeError("the pager showed an item twice, which would count it twice")
    return [len(need.wanted.intersection(page)) for page in shown]


def _mark(need: Need, page: list[str], rng: np.random.Generator) -> Marks:
    user = need.user
    relevant: list[str] = []
    irrelevant: list[str] = []
    for item, slips in zip(page, rng.random(len(page)) < user.error_rate, strict=True):
        (relevant if (item in need.wanted) != slips else irrelevant).append(item)
    most = int(rng.integers(*user.relevant_marks, endpoint=True))
    return relevant[:most], irrelevant if user.marks_irrelevant else []
