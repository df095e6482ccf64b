"""Measures BM25, vectors and their fusion on judged topics, and searches for exact names."""

import argparse
import re
import subprocess
from collections.abc import Iterator

import numpy as np

from benchmarks import datasets
from benchmarks.common import connected, print_markdown
from nearfold.client import Client, Hits

_DISCOUNTS = 1 / np.log2(np.arange(2, 12))
_NAMES_ASKED = 1000
_LAYOUTS = {"A field": ["name", "about"], "A label": ["line"], "A word like any other": ["plain"]}


def ndcg(hits: Hits, relevant: frozenset[str]) -> float:
    gained = sum(
        weight for key, weight in zip(hits.ids, _DISCOUNTS, strict=False) if key in relevant
    )
    return gained / _DISCOUNTS[: len(relevant)].sum()


def on_topics(nf: Client, name: str) -> Iterator[list]:
    data, texts, topics = datasets.load_topics(name)
    docs = nf.create_collection(data.name, data.vectors.shape[1], text_fields=["text"])
    docs.upsert(range(len(texts)), data.vectors, [{"text": text} for text in texts])
    vectors, words = [topic.vector for topic in topics], [topic.text for topic in topics]
    scores = np.array(
        [
            [*map(ndcg, docs.search_batch(v, texts=w), (topic.relevant for topic in topics))]
            for v, w in ((None, words), (vectors, None), (vectors, words))
        ]
    )
    for part, rows in ("all", slice(None)), ("held out", slice(1, None, 2)):
        *halves, hybrid = means = scores[:, rows].mean(axis=1)
        figures = *(f"{mean:.3f}" for mean in means), f"{hybrid / max(halves) - 1:+.1%}"
        yield [data.name, part, scores[:, rows].shape[1], *figures]


def on_names(nf: Client) -> Iterator[list]:
    """Debian's packages, with random vectors: those can only pull the wrong items forward."""
    listing = subprocess.run(["apt-cache", "dumpavail"], capture_output=True, text=True, check=True)
    packages = dict(
        re.findall(r"^Package: (\S+)\n(?:.+\n)*?Description: (.*)", listing.stdout, re.M)
    )
    rng = np.random.default_rng(0)
    docs = nf.create_collection("packages", 32)
    payloads = [
        {"name": n, "about": d, "line": f"{n}: {d}", "plain": f"{d} {n}"}
        for n, d in packages.items()
    ]
    docs.upsert(list(packages), rng.normal(size=(len(packages), 32)), payloads)
    names = rng.choice(list(packages), _NAMES_ASKED, replace=False).tolist()
    for layout, fields in _LAYOUTS.items():
        docs.configure(text_fields=fields)
        shares = [
            np.mean([hits.ids[0] == name for hits, name in zip(found, names, strict=True)])
            for vectors in (None, rng.normal(size=(len(names), 32)))
            for found in [docs.search_batch(vectors, texts=names)]
        ]
        yield [layout, f"{len(packages):,}", *(f"{share:.1%}" for share in shares)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", default=["cranfield", "cisi"])
    names = parser.parse_args().data
    with connected() as nf:
        print_markdown(
            ["Collection", "Queries", "Count", "BM25", "Vectors", "Hybrid", "Over the better half"],
            (row for name in names for row in on_topics(nf, name)),
        )
        print_markdown(["The name is", "Packages", "Words alone", "Hybrid"], on_names(nf))


if __name__ == "__main__":
    main()
