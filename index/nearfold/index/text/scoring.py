"""The kernels that score a segment's documents. Each takes the arrays of `Segment` as one tuple."""

import numpy as np

from nearfold.index.arrays import Floats, Ints, PackedBits, Slots
from nearfold.index.jit import kernel, leaf_kernel
from nearfold.index.kernels.bitmap import Words, is_set, lowest_bit
from nearfold.index.kernels.ids import Text
from nearfold.index.kernels.topk import sift_down
from nearfold.index.text.analysis import Terms
from nearfold.index.text.bm25 import K1, B
from nearfold.index.text.segment import Int32s

Arrays = tuple[Slots, Int32s, Terms, Ints, Int32s, Int32s]

_WINDOW = 8192  # Documents that are scored together. Their sums stay in the CPU's cache.
_UNSCANNED_SHARE = 0.5
"""The share of a hit's score that the terms which are not scanned may be worth. At 1, nearly every
document that is met must be looked up in them, and a lookup costs as much as ten postings."""
_SLACK = 1e-6  # More than a score loses when it is rounded.


@kernel
def posting_ranges(segment: Arrays, wanted: Terms) -> tuple[Ints, Ints]:
    """Where the postings of each of `wanted` start and stop."""
    terms, starts = segment[2], segment[3]
    first, last = np.zeros(len(wanted), np.int64), np.zeros(len(wanted), np.int64)
    for i in range(len(wanted)):
        row = np.searchsorted(terms, wanted[i])
        if row < len(terms) and terms[row] == wanted[i]:
            first[i], last[i] = starts[row], starts[row + 1]
    return first, last


@leaf_kernel
def _seek(documents: Int32s, at: int, stop: int, wanted: int) -> int:
    """The first position from `at` whose document is at least `wanted`, by galloping."""
    step = 1
    while at + step < stop and documents[at + step] < wanted:
        at += step
        step *= 2
    stop = min(stop, at + step)
    while at < stop:
        middle = (at + stop) >> 1
        if documents[middle] < wanted:
            at = middle + 1
        else:
            stop = middle
    return at


@leaf_kernel
def _saturated(count: int, length: int, per_word: float) -> float:
    """What a term adds to a score for each unit of its weight. `per_word` is 1 / average length."""
    return count * (K1 + 1) / (count + K1 * (1 - B) + K1 * B * per_word * length)


@leaf_kernel
def _rounded(score: float) -> float:
    """Hides the order in which a score was summed, so that equal documents tie in any segment."""
    return np.float64(np.float32(score))


@kernel
def frequencies(segment: Arrays, wanted: Terms, stale: Int32s) -> Ints:
    """How many documents hold each of `wanted`, less those in `stale`, which rise."""
    documents = segment[4]
    first, last = posting_ranges(segment, wanted)
    found = last - first
    for term in range(len(wanted)):
        at, stop, other = first[term], last[term], 0
        while at < stop and other < len(stale):
            if documents[at] < stale[other]:
                at = _seek(documents, at, stop, stale[other])
            elif documents[at] > stale[other]:
                other = _seek(stale, other, len(stale), documents[at])
            else:
                found[term] -= 1
                at += 1
    return found


@kernel
def score_slots(
    segment: Arrays, terms: Terms, weights: Floats, per_word: float, wanted: Slots
) -> Floats:
    """The scores of `wanted`, which rise. One that it lacks gets 0. It must not be empty."""
    slots, lengths, _, _, documents, counts = segment
    at, stop = posting_ranges(segment, terms)
    scores, gaps = np.zeros(len(wanted)), slots[-1] + 1 - len(slots)
    for i in range(len(wanted)):
        # A slot's number falls short of it by the gaps before it, and most segments have few.
        first = max(wanted[i] - gaps, 0)
        document = first + np.searchsorted(slots[first : wanted[i] + 1], wanted[i])
        if document >= len(slots) or slots[document] != wanted[i]:
            continue
        score = 0.0
        for term in range(len(terms)):
            here = at[term] = _seek(documents, at[term], stop[term], document)
            if here < stop[term] and documents[here] == document:
                score += weights[term] * _saturated(counts[here], lengths[document], per_word)
        scores[i] = _rounded(score)
    return scores


@leaf_kernel
def _add(
    sums: Floats,
    passed: Words,
    start: int,
    bar: float,
    weight: float,
    per_word: float,
    lengths: Int32s,
    documents: Int32s,
    counts: Int32s,
) -> None:
    """Adds one term to the sums of the window from `start`, and flags those that pass `bar`."""
    for at in range(len(documents)):
        document = np.uint64(documents[at])  # An unsigned index needs no wrapping.
        place = document - np.uint64(start)
        sums[place] += weight * _saturated(counts[at], lengths[document], per_word)
        if sums[place] > bar:
            passed[place >> np.uint64(6)] |= np.uint64(1) << (place & np.uint64(63))


@kernel
def offer_best(
    segment: Arrays,
    terms: Terms,
    weights: Floats,
    per_word: float,
    allowed: PackedBits,
    heap: tuple[Slots, Floats, Text, Ints],
) -> None:
    """Offers the `allowed` documents with positive scores to one heap of `topk`, negated.

    It is MaxScore (Turtle and Flood), a window at a time. `terms` come in order of rising weight.
    Once the first few are together far from putting a document into the heap, they are no longer
    scanned, and are only looked up for the documents that the other terms bring near it.
    """
    slots, lengths, _, _, documents, counts = segment
    found, negated, text, id_starts = heap
    at, stop = posting_ranges(segment, terms)
    began = np.empty_like(at)
    bounds = np.zeros(len(terms) + 1)  # The most that the terms before each can add.
    for term in range(len(terms)):
        bounds[term + 1] = bounds[term] + max(weights[term], 0) * (K1 + 1)
    sums, passed = np.zeros(_WINDOW), np.zeros(_WINDOW // 64, np.uint64)
    least, scanned = max(-negated[0, 0] * (1 - _SLACK), 0), 0
    while True:
        while scanned < len(terms) and bounds[scanned + 1] <= _UNSCANNED_SHARE * least:
            scanned += 1
        start = len(slots)
        for term in range(scanned, len(terms)):
            if at[term] < stop[term]:
                start = min(start, documents[at[term]])
        if start == len(slots):
            return
        bar = least - bounds[scanned]
        for term in range(scanned, len(terms)):
            began[term] = at[term]
            at[term] = _seek(documents, at[term], stop[term], start + _WINDOW)
            postings = documents[began[term] : at[term]], counts[began[term] : at[term]]
            _add(sums, passed, start, bar, weights[term], per_word, lengths, *postings)
        for index in range(len(passed)):
            word, passed[index] = passed[index], 0
            while word:
                place = 64 * index + int(lowest_bit(word))
                word &= word - np.uint64(1)
                score, document, term = sums[place], start + place, scanned
                if score + bounds[term] <= least or not is_set(allowed, slots[document]):
                    continue
                while term and score + bounds[term] > least:
                    term -= 1
                    here = at[term] = _seek(documents, at[term], stop[term], document)
                    if here < stop[term] and documents[here] == document:
                        added = _saturated(counts[here], lengths[document], per_word)
                        score += weights[term] * added
                if not term and score > least:
                    size, slot = found.shape[1], slots[document]
                    sift_down(found, negated, text, id_starts, 0, size, slot, -_rounded(score))
                    least = max(-negated[0, 0] * (1 - _SLACK), 0)
        for term in range(scanned, len(terms)):
            for here in range(np.uint64(began[term]), np.uint64(at[term])):
                sums[np.uint64(documents[here] - start)] = 0
