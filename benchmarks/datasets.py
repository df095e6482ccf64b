"""The data sets that the benchmarks run on. docs/benchmarks/README.md gives their sources."""

import gzip
import os
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path

import numpy as np

from nearfold.cli.simulation import Topic
from nearfold.index.kernels.metric import Metric

FOLDER = Path(os.environ.get("NEARFOLD_BENCH_DATA", Path.home() / ".cache/nearfold"))
RAW_FEATURES = ("vowel", "segmentation", "letter", "brodatz", "kth-tips")
EMBEDDINGS = ("cifar100-resnet18", "wordnet")
_HDF5_METRICS = {"euclidean": "l2", "angular": "cosine", "dot": "dot", "ip": "dot"}


@dataclass(frozen=True)
class Dataset:
    name: str
    metric: str
    vectors: np.ndarray
    labels: np.ndarray
    queries: np.ndarray | None = None
    """The file's own queries, if it has any."""

    @cached_property
    def for_feedback(self) -> np.ndarray:
        """The vectors, at unit length unless the metric is l2."""
        return Metric(self.metric).for_feedback(self.vectors)

    def split(self, queries: int, seed: int = 0) -> tuple["Dataset", "Dataset"]:
        """Returns the rows to store, shuffled, and `queries` other rows that are never stored."""
        order = np.random.default_rng(seed).permutation(len(self.vectors))
        if self.queries is not None:
            given = self.queries[:queries]
            return self.take(order), Dataset(self.name, self.metric, given, _no_labels(given))
        return self.take(order[queries:]), self.take(order[:queries])

    def take(self, rows: np.ndarray) -> "Dataset":
        return Dataset(self.name, self.metric, self.vectors[rows], self.labels[rows])


def load(name: str, metric: str | None = None) -> Dataset:
    """Reads NAME.npz from the data folder, or the .npz or ann-benchmarks file at the path `name`.

    `metric` overrides the set's own, which is l2 for an .npz file.
    """
    if name.endswith((".hdf5", ".h5")):
        return _read_hdf5(Path(name), metric)
    path = _path(name)
    if not path.exists() and name in _BUILDERS:
        vectors, labels = _BUILDERS[name]()
        FOLDER.mkdir(parents=True, exist_ok=True)
        np.savez(path, vectors=vectors, labels=labels)
    with np.load(path) as file:
        vectors = file["vectors"].astype(np.float32)
        labels = file["labels"] if "labels" in file else _no_labels(vectors)
    if name in RAW_FEATURES:
        span = np.ptp(vectors, axis=0)
        vectors = (vectors - vectors.min(axis=0)) / np.where(span > 0, span, 1)
    return Dataset(path.stem, metric or ("cosine" if name in EMBEDDINGS else "l2"), vectors, labels)


def load_part(name: str) -> Dataset:
    """A data set, or for NAME:ROWS that many of its rows, drawn at random."""
    whole, _, rows = name.partition(":")
    data = load(whole)
    if not rows:
        return data
    drawn = np.random.default_rng(0).permutation(len(data.labels))[: int(rows)]
    return replace(data.take(drawn), name=f"{data.name}-{rows}")


def load_topics(name: str) -> tuple[Dataset, list[str], list[Topic]]:
    """A test collection's vectors, its texts, and its queries that have a relevant document.

    The .npz file has `vectors`, `texts`, `query_vectors`, `query_texts`, and as `relevant` the
    pairs of a query's row and a document's.
    """
    with np.load(_path(name)) as file:
        texts, pairs = file["texts"].tolist(), file["relevant"]
        vectors = Metric.COSINE.for_feedback(file["query_vectors"].astype(np.float32))
        queries = list(zip(vectors, file["query_texts"].tolist(), strict=True))
    topics = [
        Topic(*queries[row], frozenset(map(str, pairs[pairs[:, 0] == row, 1])))
        for row in np.unique(pairs[:, 0])
    ]
    return load(name, "cosine"), texts, topics


def _path(name: str) -> Path:
    return Path(name) if name.endswith(".npz") else FOLDER / f"{name}.npz"


def _read_hdf5(path: Path, metric: str | None) -> Dataset:
    import h5py

    with h5py.File(path) as file:
        distance = file.attrs.get("distance")
        metric = metric or _HDF5_METRICS.get(distance)
        if metric is None:
            raise ValueError(f"the distance of {path} is {distance!r}; choose l2, cosine or dot")
        vectors, queries = (np.asarray(file[part], np.float32) for part in ("train", "test"))
    return Dataset(path.stem, metric, vectors, _no_labels(vectors), queries)


def _no_labels(vectors: np.ndarray) -> np.ndarray:
    return np.zeros(len(vectors), int)


def _fashion_mnist() -> tuple[np.ndarray, np.ndarray]:
    def read(name: str, header: int) -> np.ndarray:
        path = Path("/usr/share/datasets/fashion-mnist") / f"train-{name}-ubyte.gz"
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    return read("images-idx3", 16).reshape(-1, 784), read("labels-idx1", 8)


def _million() -> tuple[np.ndarray, np.ndarray]:
    """Fashion-MNIST 17 times over, each copy under its own small shift and rotation."""
    from scipy import ndimage, sparse

    pictures, labels = _fashion_mnist()
    rng = np.random.default_rng(0)
    pixels = np.eye(784, dtype=np.float32).reshape(784, 28, 28)
    copies = [pictures]
    for _ in range(16):
        turned = ndimage.rotate(pixels, rng.uniform(-12, 12), (1, 2), reshape=False, order=1)
        moved = ndimage.shift(turned, (0, *rng.uniform(-2, 2, 2)), order=1)
        warped = pictures @ sparse.csr_array(moved.reshape(784, 784))
        copies.append(warped.round().clip(0, 255).astype(np.uint8))
    return np.concatenate(copies), np.tile(labels, len(copies))


def _synsets() -> tuple[list[str], list[str], np.ndarray]:
    """WordNet's first lemmas, their glosses, and their lexicographer files as labels."""
    lemmas, glosses, labels = [], [], []
    for part in ("noun", "verb", "adj", "adv"):
        for line in Path(f"/usr/share/wordnet/data.{part}").read_text().splitlines():
            if not line.startswith(" "):
                head, gloss = line.split("|", 1)
                fields = head.split()
                lemmas.append(fields[4].replace("_", " "))
                glosses.append(gloss.strip())
                labels.append(int(fields[1]))
    return lemmas, glosses, np.array(labels)


def wordnet_texts() -> tuple[list[str], np.ndarray]:
    """The text behind each row of `wordnet`, and its label."""
    lemmas, glosses, labels = _synsets()
    return [": ".join(pair) for pair in zip(lemmas, glosses, strict=True)], labels


def _wordnet() -> tuple[np.ndarray, np.ndarray]:
    texts, labels = wordnet_texts()
    return _embed(texts), labels


def _wordnet_lemmas() -> tuple[np.ndarray, np.ndarray]:
    """Every hundredth lemma without its gloss: short queries for the longer texts of `wordnet`."""
    lemmas, _, labels = _synsets()
    return _embed(lemmas[::100]), labels[::100]


def _embed(texts: list[str]) -> np.ndarray:
    """Unit vectors from all-MiniLM-L6-v2."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    repository = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    model = onnxruntime.InferenceSession(hf_hub_download(repository, "onnx/model.onnx"))
    vectors = np.empty((len(texts), 384), np.float32)
    tokens = [list(takewhile(bool, tokenizer.encode(text).ids)) for text in texts]  # 0 is padding.
    lengths = np.array([len(text) for text in tokens])
    for length in np.unique(lengths):
        alike = np.flatnonzero(lengths == length)
        for rows in np.array_split(alike, len(alike) // 64 + 1):
            ids = np.array([tokens[row] for row in rows])
            inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            vectors[rows] = model.run(None, inputs)[0].mean(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


_BUILDERS = {
    "fashion-mnist": _fashion_mnist,
    "million": _million,
    "wordnet": _wordnet,
    "wordnet-lemmas": _wordnet_lemmas,
}
