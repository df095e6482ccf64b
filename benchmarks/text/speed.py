"""Times words-only and hybrid searches beside tantivy and Qdrant, and what text adds to ingest."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

import numpy as np

from benchmarks.common import print_markdown
from benchmarks.datasets import FOLDER
from benchmarks.text.corpus import QUERIES, Corpus, corpus
from benchmarks.text.peers import K, Qdrant, tantivy_search
from nearfold.client import Client
from nearfold.index.collection.local import LocalCollection
from nearfold.index.database import Database
from nearfold.index.query.search import search
from nearfold.index.storage.data_folder import DataFolder
from nearfold.index.values.options import EXACT, IDS_ONLY, SearchOptions
from nearfold.server.processes.supervisor import Server

_ROUNDS = 5
_ROWS_PER_WRITE = 10_000
_EFS = 20, 24, 32, 40, 48, 64, 80, 96, 128, 160, 192, 256, 384, 512, 768, 1024
_TOP = SearchOptions(k=K)


def ingest(data: Corpus, folder: Path, text_fields: Sequence[str]) -> list[str]:
    """Seconds until the last write returned, until all was indexed, and for a restart."""
    with Server(folder) as server, Client(server.address) as nf:
        docs = nf.create_collection("docs", data.vectors.shape[1], text_fields=text_fields)
        began = perf_counter()
        for start in range(0, len(data.texts), _ROWS_PER_WRITE):
            rows = range(start, min(start + _ROWS_PER_WRITE, len(data.texts)))
            docs.upsert(rows, data.vectors[rows], [{"text": data.texts[row]} for row in rows])
        written = perf_counter()
        docs.build_index()
        indexed = perf_counter()
    restarted = perf_counter()
    with Server(folder) as server, Client(server.address) as nf:
        nf.collection("docs").search(data.query_vectors[0], text="a word" if text_fields else None)
        times = written - began, indexed - began, perf_counter() - restarted
    return [f"{seconds:.1f}" for seconds in times]


@contextmanager
def opened(folder: Path) -> Iterator[LocalCollection]:
    with DataFolder(folder).claim(), closing(Database(DataFolder(folder))) as database:
        yield database.collection("docs")


def race(*runners: Callable[[int], object]) -> list[float]:
    """Each runner's CPU microseconds a query: the median of rounds in which they take turns."""
    costs = np.empty((_ROUNDS + 1, len(runners)))
    for round_, turn in np.ndindex(costs.shape):
        began = process_time()
        for query in range(QUERIES):
            runners[turn](query)
        costs[round_, turn] = (process_time() - began) / QUERIES * 1e6
    return np.median(costs[1:], axis=0).tolist()


def ours(
    docs: LocalCollection, vectors: np.ndarray | None, texts: Sequence[str], row: int
) -> object:
    vector = None if vectors is None else vectors[row : row + 1]
    return search(docs, vector, _TOP, IDS_ONLY, texts[row : row + 1])


def against_tantivy(docs: LocalCollection, data: Corpus) -> Iterator[list]:
    tantivy = tantivy_search(data.texts)
    for name, texts in data.query_texts.items():
        words, theirs, vector, hybrid = costs = race(
            partial(ours, docs, None, texts),
            lambda row, texts=texts: tantivy(texts[row]),
            partial(ours, docs, data.query_vectors, ()),
            partial(ours, docs, data.query_vectors, texts),
        )
        ratios = words / theirs, hybrid / (words + vector)
        yield [name, *(f"{cost:,.0f}" for cost in costs), *(f"{ratio:.2f}" for ratio in ratios)]


def against_qdrant(docs: LocalCollection, data: Corpus) -> Iterator[list]:
    """Qdrant gets the least ef at which its dense half finds as many of the true k as Nearfold."""
    qdrant, vectors = Qdrant(data, FOLDER / "text" / "qdrant-wordnet"), data.query_vectors

    def nearest(**options: float) -> list[list[int]]:
        found = (search(docs, [v], SearchOptions(k=K, **options), IDS_ONLY) for v in vectors)
        return [[*map(int, hits.items.ids)] for hits in found]

    def recall(found: list[list[int]]) -> float:
        return np.mean([len({*a} & {*b}) for a, b in zip(found, truth, strict=True)]) / K

    truth = nearest(target_recall=EXACT)
    wanted = recall(nearest())
    for ef in _EFS:
        if (reached := recall([qdrant.nearest(vector, ef)[:K] for vector in vectors])) >= wanted:
            break
    print(f"Recall of the dense half: Nearfold {wanted:.3f}, Qdrant {reached:.3f} at ef {ef}\n")
    for name, texts in data.query_texts.items():
        mine, theirs = race(
            partial(ours, docs, vectors, texts),
            lambda row, texts=texts: qdrant.hybrid(vectors[row], texts[row], ef),
        )
        yield [name, f"{mine:,.0f}", f"{theirs:,.0f}", f"{theirs / mine:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["tantivy", "qdrant"])
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the race with tantivy")
    arguments = parser.parse_args()
    data = corpus(arguments.rows if arguments.peer == "tantivy" else None)
    with TemporaryDirectory() as scratch:
        print_markdown(
            ["Text fields", "Written, s", "Indexed, s", "Restart to first answer, s"],
            ([name, *ingest(data, Path(scratch, name), name.split())] for name in ("", "text")),
        )
        with opened(Path(scratch, "text")) as docs:
            with docs.read() as reader:
                size = reader.transaction.column(docs.settings.words).nbytes
            print(f"The text index takes {size / 1e6:.0f} MB.\n")
            if arguments.peer == "qdrant":
                rows = [*against_qdrant(docs, data)]
                print_markdown(["Query", "Nearfold, us", "Qdrant, us", "Qdrant / Nearfold"], rows)
            else:
                costs = ["Words, us", "Tantivy, us", "Vector, us", "Hybrid, us"]
                ratios = ["Words / tantivy", "Hybrid / halves"]
                print_markdown(["Query", *costs, *ratios], against_tantivy(docs, data))


if __name__ == "__main__":
    main()
