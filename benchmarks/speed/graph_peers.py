"""Graph indexes: hnswlib, SymphonyQG, and Qdrant's engine in this process."""

from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.faiss_peers import EF_CONSTRUCTION, WIDEST_EF
from benchmarks.speed.peer import NotRunError, Search, Setting
from benchmarks.speed.problem import K, Problem, padded

LINKS, DATABASE_EF_CONSTRUCTION = 16, 100  # The defaults of Qdrant and Chroma.
ROWS_PER_WRITE = 2000
_SYMPHONYQG_LEAST_DIM = 64


def library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise NotRunError(f"{name} is not installed; run `make bench-install`") from None


def hnswlib(problem: Problem) -> list["Hnswlib"]:
    return [Hnswlib(problem, links) for links in (16, 32)]


def symphonyqg(problem: Problem) -> list["SymphonyQg"]:
    if problem.dim < _SYMPHONYQG_LEAST_DIM:
        raise NotRunError(f"it needs at least {_SYMPHONYQG_LEAST_DIM} dimensions")
    return [SymphonyQg(problem, degree) for degree in (32, 64)]


def qdrant(problem: Problem) -> list["Qdrant"]:
    return [Qdrant(problem)]


class Hnswlib:
    kernels, reranks, widest = (0,), False, WIDEST_EF

    def __init__(self, problem: Problem, links: int) -> None:
        self._problem, self._links, self._hnswlib = problem, links, library("hnswlib")
        self.name = f"hnswlib-{version('hnswlib')}-{links}-{EF_CONSTRUCTION}"

    def tuned(self, setting: Setting) -> Search:
        index = self._index
        index.set_ef(setting.width)
        return lambda queries: index.knn_query(queries, K, 1)

    def rows_of(self, answer: Any) -> np.ndarray:
        return answer[0].astype(np.int64)

    def describe(self, setting: Setting) -> str:
        return f"M {self._links}, ef {setting.width}"

    @cached_property
    def _index(self) -> Any:
        index = self._empty()
        index.load_index(str(self._problem.cached(self.name, self._build)))
        return index

    def _empty(self) -> Any:
        transform = "l2" if self._problem.metric == "l2" else "ip"
        return self._hnswlib.Index(transform, self._problem.dim)

    def _build(self, path: Path) -> None:
        index = self._empty()
        index.init_index(len(self._problem.rows), self._links, EF_CONSTRUCTION)
        index.add_items(self._problem.peer_rows, num_threads=1)
        index.save_index(str(path))


class SymphonyQg:
    """A graph whose nodes hold their neighbours' RaBitQ codes. It takes no updates."""

    kernels, reranks, widest = (0,), False, WIDEST_EF

    def __init__(self, problem: Problem, degree: int) -> None:
        self._problem, self._degree, self._kind = problem, degree, library("rabitqlib").SymqgIndex
        self.name = f"symphonyqg-{version('rabitqlib')}-{degree}"

    def tuned(self, setting: Setting) -> Search:
        search, ef = self._index.search, setting.width
        return lambda queries: search(queries, K, ef)

    def rows_of(self, answer: Any) -> np.ndarray:
        return answer[0]

    def describe(self, setting: Setting) -> str:
        return f"degree {self._degree}, ef {setting.width}"

    @cached_property
    def _index(self) -> Any:
        return self._kind.load(self._problem.cached(self.name, self._build))

    def _build(self, path: Path) -> None:
        metric = "ip" if self._problem.metric == "dot" else "l2"
        index = self._kind(self._problem.dim, max_degree=self._degree, metric=metric, seed=0)
        index.add(self._problem.peer_rows, num_threads=1)
        index.save(path)


def build_qdrant_shard(
    folder: Path, points: Iterator[Any], vector_count: int, size: int, **spaces: Any
) -> None:
    """Builds one segment of HNSW on 8-bit codes, and checks that every vector is indexed.

    `size` is the bytes of the dense vectors, and `spaces` are `vectors` and `sparse_vectors`.
    """
    edge = library("qdrant_edge")
    config = edge.EdgeConfig(
        **spaces,
        hnsw_config=edge.HnswIndexConfig(LINKS, DATABASE_EF_CONSTRUCTION, 10, 1),
        quantization_config=edge.ScalarQuantizationConfig(edge.ScalarType.Int8, None, True),
        optimizers=edge.EdgeOptimizersConfig(
            default_segment_number=1, max_segment_size=size, indexing_threshold=1
        ),
        max_search_threads=1,
    )
    folder.mkdir(parents=True, exist_ok=True)
    shard = edge.EdgeShard.create(str(folder), config)
    while batch := [*islice(points, ROWS_PER_WRITE)]:
        shard.update(edge.UpdateOperation.upsert_points(batch))
    shard.optimize()
    shard.flush()
    indexed = shard.info().indexed_vectors_count
    shard.close()
    if indexed != vector_count:
        raise RuntimeError(f"Qdrant indexed {indexed} of {vector_count} vectors")


class Qdrant:
    """One segment, walked on 8-bit codes and re-scored (kernel 0) or on the full vectors (1)."""

    kernels, reranks, widest = (0, 1), False, WIDEST_EF

    def __init__(self, problem: Problem) -> None:
        self._problem, self._edge = problem, library("qdrant_edge")
        self.name = f"qdrant-{version('qdrant-edge-py')}-{LINKS}-{DATABASE_EF_CONSTRUCTION}"

    def tuned(self, setting: Setting) -> Search:
        edge, shard = self._edge, self._shard
        oversampling = float(np.clip(setting.width / K, 1, 2))
        codes = edge.QuantizationSearchParams(
            ignore=bool(setting.kernel), rescore=True, oversampling=oversampling
        )
        params = edge.SearchParams(hnsw_ef=setting.width, quantization=codes)
        shared = {"limit": K, "params": params, "with_payload": False, "with_vector": False}

        def search(queries: np.ndarray) -> list:
            nearest = [edge.Query.Nearest(query) for query in queries.tolist()]
            if len(nearest) == 1:
                return [shard.search(edge.SearchRequest(query=nearest[0], **shared))]
            requests = [edge.QueryRequest(query=query, **shared) for query in nearest]
            return shard.query_batch(edge.QueryBatchRequest(requests))

        return search

    def rows_of(self, answer: Any) -> np.ndarray:
        return padded([[point.id for point in points] for points in answer])

    def describe(self, setting: Setting) -> str:
        return f"M {LINKS}, {('int8 re-scored', 'float32')[setting.kernel]}, ef {setting.width}"

    def ingest(self, folder: Path) -> None:
        """Returns when every row is on disk and in the graph."""
        edge, rows = self._edge, self._problem.peer_rows
        distance = edge.Distance.Euclid if self._problem.metric == "l2" else edge.Distance.Dot
        points = (edge.Point(number, row.tolist()) for number, row in enumerate(rows))
        space = edge.EdgeVectorParams(self._problem.dim, distance)
        build_qdrant_shard(folder, points, len(rows), rows.nbytes, vectors=space)

    @cached_property
    def _shard(self) -> Any:
        return self._edge.EdgeShard.load(str(self._problem.cached(self.name, self.ingest)))
