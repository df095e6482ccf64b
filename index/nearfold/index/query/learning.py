"""From a user's examples, words and marks to a fitted model."""

from collections.abc import Sequence

import numpy as np

from nearfold.index.collection.reader import Reader
from nearfold.index.errors import InvalidInputError
from nearfold.index.feedback import Evidence, Method, Texts, fit
from nearfold.index.filters.paths import texts_at
from nearfold.index.limits import MAX_EXAMPLES, MAX_MARKS
from nearfold.index.query.marks import vectors_of
from nearfold.index.retrieval.feedback import FeedbackRetriever
from nearfold.index.retrieval.first_page import FirstPageRetriever
from nearfold.index.retrieval.hybrid import HybridRetriever
from nearfold.index.retrieval.text import TextRetriever
from nearfold.index.storage.session_store import StoredMark
from nearfold.index.values.options import Include
from nearfold.index.values.validation import check_range, check_texts

_TEXTS_OF_A_KIND = 128
_TEXT_LENGTH = 8000
"""A round reads the start of so many relevant texts, and as many rejected, to bound its time."""


def learn(
    reader: Reader,
    method: Method,
    examples: Sequence[StoredMark],
    marks: Sequence[StoredMark],
    text: str | None = None,
) -> FeedbackRetriever:
    """Fits the method to the examples, the marks, and the words that the user began with."""
    check_range("the number of examples", len(examples), int(text is None), MAX_EXAMPLES)
    check_range("the number of marks", len(marks), 0, MAX_MARKS)
    if text is not None:
        check_texts([text])
        if not method.learns_from_words:
            raise InvalidInputError(f'method "{method.name}" cannot use text; only "aqk" can')
    vectors, count = vectors_of(reader.collection, [*examples, *marks]), len(examples)
    embedded, given = reader.collection.settings.metric.for_feedback(vectors), vectors[:count]
    relevant = np.array([mark.relevant for mark in marks], np.bool_)
    plain = count <= 1 and not marks
    reads = method.learns_from_words and (text is not None or not plain)
    texts = _texts(reader, text, [*examples, *marks]) if reads else None
    evidence = Evidence(embedded[:count], embedded[count:], relevant, given, texts)
    model = fit(method, evidence, reader.stats())
    if plain and texts and texts.query:
        queries = [texts.query.query()]
        search = HybridRetriever(given, queries) if count else TextRetriever(queries)
        return FirstPageRetriever(model, given, search=search)
    return FeedbackRetriever(model, given)


def _texts(reader: Reader, query: str | None, samples: Sequence[StoredMark]) -> Texts | None:
    """The query's terms, and those that the samples' items have now. None if there are neither."""
    queries, words = [] if query is None else [query], reader.settings().words
    held: dict[str, str] = {}
    relevant = {mark.id: mark.relevant is not False for mark in samples if words and mark.id}
    if words:
        # In order of id, so that the order in which the marks came does not matter.
        kinds = (sorted(i for i in relevant if relevant[i] == kind) for kind in (True, False))
        ids = [item for kind in kinds for item in kind[:: len(kind) // _TEXTS_OF_A_KIND + 1]]
        items = reader.get(ids, Include(fields=words.fields))
        for item, payload in zip(items.ids, items.payloads or (), strict=True):
            if text := " ".join(texts_at(payload, words.fields))[:_TEXT_LENGTH]:
                held[item] = text
    if not queries and not held:
        return None
    stats = reader.term_stats([*queries, *held.values()])
    marks = np.array([relevant[item] for item in held], np.bool_)
    return Texts(stats[0] if queries else None, stats[len(queries) :], marks)
