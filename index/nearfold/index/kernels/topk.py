"""The k nearest rows of each query, kept in max-heaps, with ties broken by id.

The kernels take the heaps as `slots` and `distances`, both (q, k) for q queries, and the ids as
the `text` and `starts` of `Ids`.
"""

from typing import NamedTuple, Self

import numpy as np

from nearfold.index.arrays import Floats, Ints, Slots, Vectors
from nearfold.index.jit import kernel, leaf_kernel, read_only
from nearfold.index.kernels.distance import COSINE, L2, METRIC_CODES, row_distance, widen_query
from nearfold.index.kernels.ids import Ids, Text
from nearfold.index.kernels.rows import Rows


class Neighbours(NamedTuple):
    """For each query, up to k slots and their distances. Slot -1, at infinity, fills a short row.

    Rows are heaps, worst first, while offers are made to them; `sort` then puts the best first.
    """

    slots: Slots
    distances: Floats

    @classmethod
    def none(cls, queries: int, k: int) -> Self:
        return cls(*empty_heaps(queries, k))

    def offer(self, ids: Ids, slots: Slots, distances: Floats) -> None:
        """Offers each heap its row of `distances` (q, m). `slots` is (q, m) or (1, m)."""
        offer_to_heaps(self.slots, self.distances, ids.text, ids.starts, slots.copy(), distances)

    def screen(
        self, rows: Rows, queries: Vectors, slots: Slots, lengths: Floats, products: Vectors
    ) -> None:
        """Measures and offers those of `slots` that a rough dot product cannot rule out.

        `lengths` (m,) are those of the slots' vectors, and `products` (q, m) are their float32
        dot products with the queries at unit length.
        """
        ids, code = rows.ids, METRIC_CODES[rows.metric]
        heaps = self.slots, self.distances, ids.text, ids.starts
        _screen(*heaps, code, rows.vectors, read_only(queries), read_only(slots), lengths, products)

    def sort(self, ids: Ids) -> None:
        sort_heaps(self.slots, self.distances, ids.text, ids.starts)


def best(ids: Ids, slots: Slots, scores: Floats, k: int) -> Ints:
    """Positions of the k smallest scores of distinct slots, in order, with ties in order of id."""
    given = read_only(slots), read_only(np.asarray(scores, np.float64))
    return _best(ids.text, ids.starts, *given, min(k, len(slots)))


@kernel
def empty_heaps(queries: int, k: int) -> tuple[Slots, Floats]:
    return np.full((queries, k), -1), np.full((queries, k), np.inf)


@leaf_kernel
def _id_follows(text: Text, starts: Ints, slot: int, other: int) -> bool:
    """Whether `slot`'s id sorts after `other`'s. UTF-8 bytes sort as their code points do."""
    if slot < 0 or other < 0:
        return slot < other
    size, other_size = starts[slot + 1] - starts[slot], starts[other + 1] - starts[other]
    for i in range(min(size, other_size) - 1):
        if text[starts[slot] + i] != text[starts[other] + i]:
            return bool(text[starts[slot] + i] > text[starts[other] + i])
    return bool(size > other_size)


@leaf_kernel
def sift_down(
    slots: Slots,
    distances: Floats,
    text: Text,
    starts: Ints,
    row: int,
    size: int,
    slot: int,
    distance: float,
) -> None:
    """Replaces the root of the heap in `row`, of `size` entries, unless the new one is worse."""
    worst = distances[row, 0]
    if not distance <= worst:  # Or it is NaN, from a damaged row, and would break the heap.
        return
    if distance == worst and _id_follows(text, starts, slot, slots[row, 0]):
        return
    hole = 0
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        if child + 1 < size:
            left, right = distances[row, child], distances[row, child + 1]
            one, other = slots[row, child], slots[row, child + 1]
            if right > left or (right == left and _id_follows(text, starts, other, one)):
                child += 1
        below, other = distances[row, child], slots[row, child]
        if distance > below or (distance == below and _id_follows(text, starts, slot, other)):
            break
        slots[row, hole], distances[row, hole] = other, below
        hole = child
    slots[row, hole], distances[row, hole] = slot, distance


@leaf_kernel
def sort_heaps(slots: Slots, distances: Floats, text: Text, starts: Ints) -> None:
    """Sorts each heap in place, best first."""
    for row in range(len(slots)):
        for last in range(slots.shape[1] - 1, 0, -1):
            worst = slots[row, 0], distances[row, 0]
            slot, distance = slots[row, last], distances[row, last]
            sift_down(slots, distances, text, starts, row, last, slot, distance)
            slots[row, last], distances[row, last] = worst


@leaf_kernel
def offer_to_heaps(
    slots: Slots, distances: Floats, text: Text, starts: Ints, offered: Slots, measured: Floats
) -> None:
    """Offers each heap its row of `measured` (q, m). Their slots, `offered`, are (q or 1, m)."""
    for row in range(len(measured)):
        own, k = row % len(offered), slots.shape[1]
        for i in range(measured.shape[1]):
            if measured[row, i] <= distances[row, 0]:
                slot, distance = offered[own, i], measured[row, i]
                sift_down(slots, distances, text, starts, row, k, slot, distance)


@kernel
def _best(text: Text, starts: Ints, slots: Slots, scores: Floats, k: int) -> Ints:
    """The kernel of `best`. A heap picks the winners, and a binary search finds each one's rank."""
    positions = np.zeros(k, np.int64)
    if not k:
        return positions
    winners, their_scores = empty_heaps(1, k)
    for at in range(len(slots)):
        sift_down(winners, their_scores, text, starts, 0, k, slots[at], scores[at])
    sort_heaps(winners, their_scores, text, starts)
    for at in range(len(slots)):
        slot, score, low, high = slots[at], scores[at], 0, k
        while low < high and score <= their_scores[0, -1]:
            rank = (low + high) // 2
            winner, theirs = winners[0, rank], their_scores[0, rank]
            if winner == slot:
                positions[rank] = at
                break
            if score > theirs or (score == theirs and _id_follows(text, starts, slot, winner)):
                low = rank + 1
            else:
                high = rank
    return positions


@kernel
def _screen(
    slots: Slots,
    distances: Floats,
    text: Text,
    starts: Ints,
    metric: int,
    vectors: Vectors,
    queries: Vectors,
    block: Slots,
    lengths: Floats,
    products: Vectors,
) -> None:
    """The kernel of `Neighbours.screen`, for `queries` (q, dim) and the slots `block` (m,)."""
    query, k = np.empty(queries.shape[1]), slots.shape[1]
    # The most that rounding, and underflow, can take from a float32 sum of this many products.
    rounding, underflow = (len(query) + 4) * 2.0**-23, len(query) * 2.0**-125
    for row in range(len(queries)):
        square = widen_query(queries, row, query)
        length = np.sqrt(square)
        for i in range(len(block)):
            at_most = products[row, i] + rounding * lengths[i] + underflow
            worst = distances[row, 0]
            if metric == L2:
                squares = (square + lengths[i] ** 2) * (1 - 1e-12)
                ruled_out = squares - 2 * length * at_most > worst**2
            elif metric == COSINE:
                ruled_out = at_most < (1 - worst) * lengths[i]
            else:
                ruled_out = -length * at_most > worst
            if not (ruled_out and np.isfinite(at_most)):
                distance = row_distance(metric, query, square, vectors, block[i])
                sift_down(slots, distances, text, starts, row, k, block[i], distance)
