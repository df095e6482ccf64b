"""Plays simulated users on test collections, whose queries and judgements are people's own.

    python -m benchmarks.feedback_topics WORK [--sets NAME_OR_NPZ ...] [--users 0 ...]

The folder WORK keeps the indexes. `datasets.load_topics` gives the form of a collection's file.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.common import print_markdown
from benchmarks.datasets import load_topics
from benchmarks.feedback import QDRANT, contender, served_and_qdrant
from nearfold.cli.simulation import (
    TOPIC_USERS,
    Mean,
    User,
    percent_found,
    topic_needs,
    with_feedback,
    without_feedback,
)

SETS = ("cranfield", "cisi")
RIVALS = ("mars", "svm", *QDRANT)
HYBRID, WORDS = "none, hybrid", "aqk, with words"

Found = dict[str, np.ndarray]
"""By method, the percentage of each topic's relevant documents that its session showed."""


def measure(name: str, work: Path, users: list[User]) -> list[Found]:
    data, texts, topics = load_topics(name)
    wordless = [replace(topic, text=None) for topic in topics]
    with served_and_qdrant(data, work) as (nf, items, qdrant):
        with_words = nf.create_collection(
            "words", dim=data.vectors.shape[1], metric="cosine", text_fields=["text"], exist_ok=True
        )
        if not with_words.count():
            with_words.upsert(range(len(texts)), data.vectors, [{"text": text} for text in texts])
        with_words.build_index()
        contenders = {
            method: (contender(method, data, items, qdrant).pager, wordless)
            for method in ("none", *RIVALS, "aqk")
        }
        contenders[HYBRID] = without_feedback(with_words), topics
        contenders[WORDS] = with_feedback(with_words), topics
        return [
            {
                method: percent_found(pager, topic_needs(user, given))
                for method, (pager, given) in contenders.items()
            }
            for user in users
        ]


def summary(found: Found) -> list[str]:
    """The default's lead over the best rival, and its gain with words over Qdrant's gain."""
    means = {method: values.mean() for method, values in found.items()}
    best = max(RIVALS, key=means.get)
    theirs = max(means[method] for method in QDRANT) - means["none"]
    ratio = f"{(means[WORDS] - means['none']) / theirs:.2f}" if theirs > 0 else "Qdrant gains none"
    return [f"{Mean.of(found['aqk'] - found[best]):+.1f}".replace("± +", "± "), ratio]


def report(name: str, columns: dict[str, Found]) -> None:
    methods = next(iter(columns.values()))
    rows = [
        [method, *(f"{Mean.of(found[method]):.1f}" for found in columns.values())]
        for method in methods
    ]
    titles = "aqk less the best rival", "Gain with words, over Qdrant's"
    print_markdown(
        [name, *columns], [*rows, *zip(titles, *map(summary, columns.values()), strict=True)]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path)
    parser.add_argument("--sets", nargs="+", default=SETS)
    numbers = range(len(TOPIC_USERS))
    parser.add_argument("--users", nargs="+", type=int, choices=numbers, default=numbers)
    options = parser.parse_args()
    users = [TOPIC_USERS[number] for number in options.users]
    for name in options.sets:
        results = measure(name, options.work, users)
        columns = {user.name: found for user, found in zip(users, results, strict=True)}
        if ordinary := columns.get(TOPIC_USERS[0].name):
            # The constants were chosen on the others.
            columns["every item, odd topics"] = {key: each[1::2] for key, each in ordinary.items()}
        report(Path(name).stem, columns)


if __name__ == "__main__":
    main()
