"""Which inverted lists a query probes.

A query deep inside one list needs few others; one between many lists needs them all. So lists are
probed, nearest first, for as long as

    gap * mass ** 0.7 <= reach

where `gap` is how much farther the list's centroid is than the first's, as a share of that first
squared distance, and `mass` is the allowed rows passed so far, in units of an average list. For the
same recall this scans about a third fewer rows than a fixed number of probes. It also serves
filters: lists without allowed rows add no mass, so the search goes on past them.
"""

import numpy as np

from nearfold.index.arrays import Floats, Ints, PackedBits, Slots, Vectors
from nearfold.index.candidates.codebook import TERM_CODES
from nearfold.index.jit import kernel, products

Probes = tuple[Vectors, Ints, Vectors, Floats]
"""Four arrays with a row for each query. FAISS is given the first three; see `codebook`.

1. Its coordinates, then ones for the term's codes.
2. Its lists, padded with -1.
3. Each list's part of the score, which makes that the negated estimate of distance.
4. Its edge, which is the distance of the lists that it does not probe; its length; and the share
   of its lists' entries that are allowed.
"""

MASS_POWER = 0.7
SPREAD_WEIGHT = 0.5
"""A wide list's rows are farther than its centroid. This share of its spread counts as distance."""

_FIRST_ROWS = 48.0  # The "first" list is the one at which this many allowed rows have been passed.
_NEAREST_BASE = 1e-9  # Keeps the gap finite for a query on a centroid.
_EDGE_POWER = 16  # In the edge, a list counts by its distance to the minus this power.
_EDGE_RATIOS = (np.float32(0.01), np.float32(20))  # Keep that power within float32.
_SORTED_LISTS = 8
_HALVINGS, _GAP_HALVINGS = 12, 6
_USUAL_LISTS = 8  # Only a first guess, from which the gap is doubled or halved.


@kernel
def allowed_rows(sizes: Vectors, witnesses: Slots, allowed: PackedBits) -> Vectors:
    """Estimates each list's allowed rows, from the share allowed of a sample of its members."""
    weights = np.empty_like(sizes)
    for number in range(len(sizes)):
        passed = 0
        for i in range(witnesses.shape[1]):
            slot = witnesses[number, i]
            if slot >> 3 < len(allowed):
                passed += (allowed[slot >> 3] >> (slot & 7)) & 1
        weights[number] = sizes[number] * passed / witnesses.shape[1]
    return weights


@kernel
def _extremes(values: Vectors) -> tuple[float, float]:
    """Only integers' minimum vectorises. Floats sort as their bits, but negative ones backwards."""
    bits, magnitude = values.view(np.int32), np.int32(0x7FFFFFFF)
    low, high = magnitude, np.int32(~magnitude)
    for i in range(len(bits)):
        key = np.int32(bits[i] ^ (bits[i] >> 31 & magnitude))
        low, high = min(low, key), max(high, key)
    least = np.int32(low ^ (low >> 31 & magnitude)).view(np.float32)
    most = np.int32(high ^ (high >> 31 & magnitude)).view(np.float32)
    return np.float64(least), np.float64(most)


@kernel
def _start(costs: Vectors, weights: Vectors) -> tuple[float, float]:
    """The cost at which `_FIRST_ROWS` allowed rows have been passed, and the highest cost."""
    first, last = _extremes(costs)
    low = high = first
    if _mass_within(costs, weights, low) < _FIRST_ROWS:
        high = last
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            if _mass_within(costs, weights, middle) < _FIRST_ROWS:
                low = middle
            else:
                high = middle
    return high, last


@kernel
def _mass_within(costs: Vectors, weights: Vectors, limit: float) -> float:
    mass, single = np.float32(0), np.float32(limit)
    for number in range(len(costs)):
        mass += weights[number] if costs[number] <= single else np.float32(0)
    return float(mass)


@kernel
def _within(costs: Vectors, limit: float, found: Ints) -> int:
    """Puts the positions of the costs up to `limit` in `found`, and counts them. They are few."""
    flags, count, single = np.zeros(len(costs) // 8 * 8 + 8, np.uint8), 0, np.float32(limit)
    for number in range(len(costs)):
        flags[number] = costs[number] <= single
    for eighth, any_of_eight in enumerate(flags.view(np.uint64)):
        if any_of_eight:
            for number in range(8 * eighth, 8 * eighth + 8):
                found[count] = number
                count += flags[number]
    return count


@kernel
def _probed(
    costs: Vectors, weights: Vectors, mean_size: float, square: float, reach: float, found: Ints
) -> tuple[int, float]:
    """Puts one query's lists in `found`, and returns their count and the cost up to which they go.

    `square` is half the query's squared length, or -1 under dot.
    """
    start, last = _start(costs, weights)
    allowance = reach * (max(start + square, _NEAREST_BASE) if square >= 0 else 1.0)
    allowance *= mean_size**MASS_POWER
    low, high = 0.0, allowance / (_USUAL_LISTS * mean_size) ** MASS_POWER
    while start + high < last:
        if high * _mass_within(costs, weights, start + high) ** MASS_POWER > allowance:
            break
        low, high = high, 2 * high
    near = found[: _within(costs, start + high, found)]
    if start + high >= last and (last - start) * weights.sum() ** MASS_POWER <= allowance:
        return len(near), np.inf

    near_costs, near_weights = costs[near], weights[near]
    for _ in range(_GAP_HALVINGS):
        gap = (low + high) / 2
        if gap * _mass_within(near_costs, near_weights, start + gap) ** MASS_POWER <= allowance:
            low = gap
        else:
            high = gap
    count = 0
    for i, number in enumerate(near):
        found[count] = number
        count += near_costs[i] <= np.float32(start + high)
    return count, start + high


@kernel
def _nearest_first(lists: Ints, costs: Vectors) -> None:
    """Moves the cheapest few lists to the front, in order.

    FAISS scans lists as they are given. After the nearest ones, few entries beat the candidates
    that it has, so it spends far less on keeping the best.
    """
    for i in range(1, len(lists)):
        number, place = lists[i], min(i, _SORTED_LISTS)
        if costs[number] < costs[lists[place - 1]]:
            lists[i] = lists[place - 1]
            place -= 1
            while place and costs[number] < costs[lists[place - 1]]:
                lists[place] = lists[place - 1]
                place -= 1
            lists[place] = number


@kernel
def _edge(
    costs: Vectors,
    offsets: Vectors,
    aligned: Vectors,
    weights: Vectors,
    mean_size: float,
    limit: float,
    shift: float,
) -> float:
    """A soft minimum of the distances of the lists whose cost is past `limit`.

    A list's distance is `offsets - aligned + shift`. Many near lists make a nearer edge than one
    does, and lists with few allowed rows count for little.
    """
    unit, total = np.float32(max(limit + shift, _NEAREST_BASE)), np.float32(0)
    single, moved = np.float32(limit), np.float32(shift)
    for number in range(len(costs)):
        distance = max(offsets[number] - aligned[number] + moved, unit / _EDGE_RATIOS[1])
        closeness = max(unit / distance, _EDGE_RATIOS[0]) ** _EDGE_POWER
        total += weights[number] * closeness if costs[number] > single else np.float32(0)
    return float(unit * (total / mean_size) ** (-1 / _EDGE_POWER))


@kernel
def choose_lists(
    points: Vectors,
    centroids: Vectors,
    offsets: Vectors,
    euclidean: bool,
    sizes: Vectors,
    weights: Vectors,
    reach: float,
) -> tuple[Probes, float]:
    """Returns the probes, and the entries that a query's lists hold on average.

    `offsets` has three rows, all zero under dot: half of each centroid's squared length with its
    weighted spread, with the codebook's lowest term, and alone. `weights` is `allowed_rows`.
    """
    aligned = products(points, centroids)
    count, mean_size = len(sizes), max(1.0, sizes.sum() / len(sizes))
    queries = np.ones((len(points), points.shape[1] + 2 * TERM_CODES), np.float32)
    chosen, taken = np.empty((len(points), count + 1), np.int64), np.empty(len(points), np.int64)
    costs, widest = np.empty(count, np.float32), 1
    halves, edges = np.zeros(len(points), np.float32), np.empty((len(points), 3))
    for row in range(len(points)):
        square = np.float32(0)
        for column in range(points.shape[1]):
            queries[row, column] = points[row, column]
            square += points[row, column] * points[row, column]
        for number in range(count):
            costs[number] = offsets[0, number] - aligned[row, number]
        half = float(square) / 2 if euclidean else -1.0
        held, limit = _probed(costs, weights, mean_size, half, reach, chosen[row])
        _nearest_first(chosen[row, :held], costs)
        taken[row], widest, halves[row] = held, max(widest, held), max(half, 0.0)
        edges[row, 0], edges[row, 1] = np.inf, np.sqrt(square)
        if held < count:
            # Under dot, distances are shifted so that the limit lies at the query's length.
            shift = half if euclidean else edges[row, 1] - limit
            lists_left = costs, offsets[2], aligned[row], weights
            edge = _edge(*lists_left, mean_size, limit, shift)
            edges[row, 0] = edge if euclidean else edge - shift

    lists, scanned = np.empty((len(points), widest), np.int64), 0.0
    biases = np.empty((len(points), widest), np.float32)
    for row in range(len(points)):
        size = weight = 0.0
        for i in range(taken[row]):
            number = lists[row, i] = chosen[row, i]
            biases[row, i] = aligned[row, number] - offsets[1, number] - halves[row]
            size, weight = size + sizes[number], weight + weights[number]
        scanned, edges[row, 2] = scanned + size, (weight + 1) / (size + 1)
        for i in range(taken[row], widest):
            lists[row, i], biases[row, i] = -1, biases[row, 0]
    return (queries, lists, biases, edges), scanned / len(points)
