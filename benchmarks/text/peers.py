"""Tantivy's BM25 and Qdrant's hybrid query, each in this process and on one thread."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.speed.graph_peers import build_qdrant_shard
from benchmarks.text.corpus import Corpus

K = 10
DEPTH = 20
"""How many each half of a hybrid search offers, in Nearfold too."""


def tantivy_search(texts: list[str]) -> Callable[[str], object]:
    """One merged segment in memory. A search gives addresses, and counts no matches."""
    import tantivy

    builder = tantivy.SchemaBuilder()
    builder.add_text_field("text", tokenizer_name="en_stem", index_option="freq")
    index = tantivy.Index(builder.build())
    writer = index.writer(2 << 30, 1)
    for text in texts:
        writer.add_document(tantivy.Document(text=text))
    writer.commit()
    writer.wait_merging_threads()
    index.reload()
    searcher, plain = index.searcher(), str.maketrans(dict.fromkeys("\"'`:()[]{}^*+-!~<>/\\", " "))

    def search(text: str) -> object:
        query, _ = index.parse_query_lenient(text.lower().translate(plain), ["text"])
        return searcher.search(query, K, count=False).hits

    return search


class Qdrant:
    """HNSW on 8-bit codes with re-scoring, its own BM25 as sparse vectors, and rank fusion."""

    def __init__(self, corpus: Corpus, folder: Path) -> None:
        import qdrant_edge as edge

        length = float(np.mean([len(text.split()) for text in corpus.texts]))
        self._edge, self._bm25 = edge, edge.Bm25(edge.Bm25Config(avg_len=length))
        if not folder.exists():
            self._ingest(corpus, draft := folder.with_suffix(".draft"))
            draft.rename(folder)
        self._shard = edge.EdgeShard.load(str(folder))

    def nearest(self, vector: np.ndarray, ef: int) -> list[int]:
        query, params = self._dense(vector, ef)
        request = self._edge.QueryRequest(DEPTH, query=query, params=params, with_payload=False)
        return [point.id for point in self._shard.query(request)]

    def hybrid(self, vector: np.ndarray, text: str, ef: int) -> object:
        edge, (dense, params) = self._edge, self._dense(vector, ef)
        sparse = edge.Query.Nearest(self._bm25.embed_query(text), using="words")
        halves = [edge.Prefetch(DEPTH, dense, params=params), edge.Prefetch(DEPTH, sparse)]
        request = edge.QueryRequest(
            K, query=edge.Fusion.Rrf(60), prefetches=halves, with_payload=False
        )
        return self._shard.query(request)

    def _dense(self, vector: np.ndarray, ef: int) -> tuple:
        edge = self._edge
        codes = edge.QuantizationSearchParams(rescore=True, oversampling=min(ef / DEPTH, 2))
        params = edge.SearchParams(hnsw_ef=ef, quantization=codes)
        return edge.Query.Nearest(vector.tolist(), using="dense"), params

    def _ingest(self, corpus: Corpus, folder: Path) -> None:
        edge, vectors = self._edge, corpus.vectors
        points = (
            edge.Point(row, {"dense": vector.tolist(), "words": self._bm25.embed_document(text)})
            for row, (vector, text) in enumerate(zip(vectors, corpus.texts, strict=True))
        )
        build_qdrant_shard(
            folder,
            points,
            2 * len(vectors),  # Each point has a dense vector and a sparse one.
            vectors.nbytes,
            vectors={"dense": edge.EdgeVectorParams(vectors.shape[1], edge.Distance.Cosine)},
            sparse_vectors={"words": edge.EdgeSparseVectorParams(modifier=edge.Modifier.Idf)},
        )
