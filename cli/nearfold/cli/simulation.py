"""Simulates users who want the items of a labelled class or a judged topic, and mark pages."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearfold.client import Collection, Hits, Session
from nearfold.client.inputs import Where

PAGE = 20
ROUNDS = 4


@dataclass(frozen=True)
class User:
    """How one kind of simulated user marks a page."""

    name: str
    rounds: int = ROUNDS
    page: int = PAGE
    classes: int = 1
    """How many classes or topics are wanted. The session starts from an example of each."""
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
TOPIC_USERS = tuple(
    replace(user, rounds=2, page=10, name=user.name.replace("classes", "topics"))
    if user.rounds == ROUNDS
    else user
    for user in USERS
)
"""A topic has few relevant items, so its sessions are shorter: a first page and two more, of 10."""


@dataclass(frozen=True)
class Topic:
    """A query, as a vector, a text or both, and the ids that were judged relevant to it."""

    vector: NDArray[np.float32] | None
    text: str | None
    relevant: frozenset[str]


@dataclass(frozen=True)
class Need:
    """What one session is after, and what it starts from: stored `examples`, or a query."""

    user: User
    examples: list[str]
    wanted: frozenset[str]
    seed: int
    vectors: NDArray[np.float32] | None = None
    text: str | None = None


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


def topic_needs(user: User, topics: Sequence[Topic]) -> list[Need]:
    """A session for each of two or more topics, or for fewer if they are long.

    A user who wants two topics also wants the one that is half the list further on.
    """
    needs, step = [], 1 if user.rounds <= ROUNDS else min(user.rounds // ROUNDS, len(topics) // 2)
    for row in range(0, len(topics), step):
        own = [topics[(row + n * (len(topics) // 2)) % len(topics)] for n in range(user.classes)]
        vectors = [topic.vector for topic in own if topic.vector is not None]
        text = " ".join(topic.text for topic in own if topic.text)
        wanted = frozenset[str]().union(*(topic.relevant for topic in own))
        needs.append(
            Need(user, [], wanted, row, np.array(vectors) if vectors else None, text or None)
        )
    return needs


def percent_found(pager: Pager, needs: Sequence[Need]) -> NDArray[np.float64]:
    """The percentage of each need's wanted items that its session showed."""
    shares: NDArray[np.float64] = play(pager, needs).sum(axis=1) / [len(n.wanted) for n in needs]
    return 100 * shares


def start(items: Collection, need: Need, method: str, where: Where | None = None) -> Session:
    """The session that a need begins with."""
    return items.start_session(
        need.vectors,
        need.user.page,
        like=need.examples or None,
        text=need.text,
        method=method,
        where=where,
        with_payloads=False,
    )


def play(pager: Pager, needs: Sequence[Need]) -> NDArray[np.int64]:
    """The wanted items found on each page, shape (needs, rounds + 1)."""
    return np.array([_play(pager, need) for need in needs], np.int64)


def with_feedback(items: Collection, method: str = "aqk", where: Where | None = None) -> Pager:
    """Pages from a feedback session."""

    def pages(need: Need) -> Pages:
        with start(items, need, method, where) as session:
            while True:
                session.feedback(*(yield session.page.ids), only_unseen=True)

    return pages


def without_feedback(items: Collection, where: Where | None = None) -> Pager:
    """Pages through a plain search. Searches from several examples are merged by their scores."""

    def pages(need: Need) -> Pages:
        size = need.user.page
        depth = size * (need.user.rounds + 1)
        search = partial(
            items.search, k=depth, where=where, exclude=need.examples, with_payloads=False
        )
        if need.examples:
            found = [search(like=example) for example in need.examples]
        else:
            vectors = [None] if need.vectors is None else need.vectors
            found = [search(vector, text=need.text) for vector in vectors]
        ranked = sorted(pair for hits in found for pair in zip(_costs(hits), hits.ids, strict=True))
        ids = list(dict.fromkeys(item for _, item in ranked))
        for first in range(0, depth, size):
            yield ids[first : first + size]

    return pages


def _costs(hits: Hits) -> NDArray[np.float64]:
    return hits.distances if hits.scores is None else -hits.scores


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
