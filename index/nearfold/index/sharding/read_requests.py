"""The requests that read a shard. Each calls the method of `Reader` that it is named after."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from nearfold.index.arrays import Ints, Vectors
from nearfold.index.collection.listing import list_page
from nearfold.index.collection.local_reader import LocalReader
from nearfold.index.collection.scrolling import PageRequest
from nearfold.index.fidelity.stages import Answers
from nearfold.index.filters.column import Tally
from nearfold.index.filters.keys import Scalar
from nearfold.index.filters.ordering import Position
from nearfold.index.filters.paths import Path
from nearfold.index.filters.postings import Keys
from nearfold.index.filters.tree import Filter
from nearfold.index.retrieval.base import Ranking, Retriever
from nearfold.index.retrieval.feedback import FeedbackRetriever
from nearfold.index.sharding.transport import LONG, Request, Shard, T
from nearfold.index.text.bm25 import TermStats
from nearfold.index.values.options import Include, SearchOptions
from nearfold.index.values.results import Hits, Items
from nearfold.index.values.settings import Settings


class Read(Request[T]):
    """A request that is answered from one reader."""

    def run(self, shard: Shard) -> T:
        with shard.collection.read() as reader:
            return reader.run(lambda: self.read(reader))

    @abstractmethod
    def read(self, reader: LocalReader) -> T: ...


class Stream(Request[Iterator[T]]):
    """A request whose reader stays open until the last piece of its answer has been taken."""

    def run(self, shard: Shard) -> Iterator[T]:
        with shard.collection.read() as reader:
            yield from self.read(reader)

    @abstractmethod
    def read(self, reader: LocalReader) -> Iterator[T]: ...


@dataclass(frozen=True)
class Retrieve(Read[tuple[Ranking, Items]]):
    retriever: Retriever[Any]
    options: SearchOptions
    include: Include

    def read(self, reader: LocalReader) -> tuple[Ranking, Items]:
        return reader.retrieve(self.retriever, self.options, self.include)


@dataclass(frozen=True)
class Above(Stream[Hits]):
    retriever: FeedbackRetriever
    options: SearchOptions
    min_relevance: float
    include: Include

    def read(self, reader: LocalReader) -> Iterator[Hits]:
        return reader.above(self.retriever, self.options, self.min_relevance, self.include)


@dataclass(frozen=True)
class StageAnswers(Read[Answers]):
    policy = LONG
    queries: Vectors
    own: Sequence[str]
    options: SearchOptions

    def read(self, reader: LocalReader) -> Answers:
        return reader.answers(self.queries, self.own, self.options)


@dataclass(frozen=True)
class Get(Read[Items]):
    ids: Sequence[str]
    include: Include
    where: Filter | None

    def read(self, reader: LocalReader) -> Items:
        return reader.get(self.ids, self.include, self.where)


@dataclass(frozen=True)
class Count(Read[int]):
    where: Filter | None

    def read(self, reader: LocalReader) -> int:
        return reader.count(self.where)


@dataclass(frozen=True)
class ListPage(Read[tuple[list[Position], Ints]]):
    request: PageRequest

    def read(self, reader: LocalReader) -> tuple[list[Position], Ints]:
        return list_page(reader.transaction, self.request)


@dataclass(frozen=True)
class GetTermStats(Read[list[TermStats]]):
    texts: Sequence[str]

    def read(self, reader: LocalReader) -> list[TermStats]:
        return reader.term_stats(self.texts)


@dataclass(frozen=True)
class GetTally(Read[Tally]):
    path: Path
    where: Filter | None

    def read(self, reader: LocalReader) -> Tally:
        return reader.tally(self.path, self.where)


@dataclass(frozen=True)
class GetValues(Read[dict[bytes, Scalar]]):
    path: Path
    keys: Keys

    def read(self, reader: LocalReader) -> dict[bytes, Scalar]:
        return reader.values(self.path, self.keys)


@dataclass(frozen=True)
class FieldCounts(Read[Counter[tuple[str, str]]]):
    def read(self, reader: LocalReader) -> Counter[tuple[str, str]]:
        return reader.field_counts()


@dataclass(frozen=True)
class GetSettings(Read[Settings]):
    def read(self, reader: LocalReader) -> Settings:
        return reader.settings()


@dataclass(frozen=True)
class Everything(Stream[Items]):
    def read(self, reader: LocalReader) -> Iterator[Items]:
        return reader.everything()


@dataclass(frozen=True)
class SampleIds(Read[list[str]]):
    count: int

    def read(self, reader: LocalReader) -> list[str]:
        return reader.sample(self.count)


@dataclass(frozen=True)
class Turnover(Read[tuple[int, int]]):
    def read(self, reader: LocalReader) -> tuple[int, int]:
        return reader.turnover()


@dataclass(frozen=True)
class CalibrationQueries(Read[bytes]):
    def read(self, reader: LocalReader) -> bytes:
        return reader.calibration_queries()
