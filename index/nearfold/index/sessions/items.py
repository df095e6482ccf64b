"""The items that a session takes for relevant, as a stream or in pages."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from nearfold.index.errors import InvalidInputError
from nearfold.index.limits import MAX_PAGE_SIZE
from nearfold.index.retrieval.shuffled import Shuffled
from nearfold.index.sessions.state import SessionState
from nearfold.index.values.options import EXACT, Include
from nearfold.index.values.results import Hits
from nearfold.index.values.validation import check_range


@dataclass(frozen=True)
class RelevantItems:
    """The items marked relevant, and the unmarked ones with at least `min_relevance`."""

    state: SessionState
    min_relevance: float
    include: Include

    def __post_init__(self) -> None:
        check_range("min_relevance", self.min_relevance, 0, 1)

    def stream(self) -> Iterator[Hits]:
        state = self.state
        if (hits := self._sure(state.found())).items.ids:
            yield hits
        rest = state.unmarked()
        yield from state.reader.above(state.retriever(), rest, self.min_relevance, self.include)

    def page(self, size: int, token: str) -> tuple[Hits, str]:
        """The next items, and the token for those after them, which is empty after the last page.

        They come in a shuffled order that no mark and no write changes, so none comes twice.
        """
        check_range("page_size", size, 1, MAX_PAGE_SIZE)
        if not re.fullmatch("([0-9a-f]{16})?", token):
            raise InvalidInputError("page_token is not one that a page of a session's items had")
        state, start = self.state, int(token or "0", 16)
        order = Shuffled(0, state.retriever(), self.min_relevance, start)
        found = state.found()
        due = sorted(zip(order.keys(found).tolist(), found, strict=True))
        sure = self._sure([item for key, item in due if key >= start][:size])
        options = replace(state.unmarked(), k=size, target_recall=EXACT)
        hits = Hits.joined([sure, state.reader.search(order, options, self.include)])
        keys = order.keys(hits.items.ids)
        first = keys.argsort()[:size].tolist()
        page = hits.take(first)
        page.items.check_size()
        return page, f"{int(keys[first[-1]]) + 1:016x}" if len(first) == size else ""

    def _sure(self, ids: Sequence[str]) -> Hits:
        return self.state.hits(dict.fromkeys(ids, 1.0), self.include)
