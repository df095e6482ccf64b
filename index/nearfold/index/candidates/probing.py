"""Chooses the inverted lists that a query probes, with an nprobe that adapts to the query.

A query deep inside one list needs few others; one between many lists needs them all. So lists are
probed, nearest first, for as long as

    gap * mass ** 0.7 <= probe_budget

where `gap` is how much farther the list is than the first, as a share of that first squared
distance, and `mass` is the allowed rows passed so far, in units of an average list. For the same
recall this scans about a third fewer rows than a fixed nprobe. It also serves filters: lists
without allowed rows add no mass, so the search goes on past them.

Below, `costs` are one query's distances to the lists, less a constant, and `weights` are the
lists' numbers of allowed rows. Both have shape (lists,).
"""

import numpy as np

from nearfold.index.arrays import Floats, Ints, PackedBits, Slots, Vectors
from nearfold.index.candidates.codebook import TERM_CODES
from nearfold.index.candidates.encoder import Quantizer
from nearfold.index.jit import kernel
from nearfold.index.kernels.bitmap import is_set
from nearfold.index.kernels.panels import PackedMatrix, Panels, products

Probes = tuple[Vectors, Ints, Vectors, Floats]
"""The arguments of FAISS's `search_preassigned`, and statistics by which to judge its result.

1. (queries, 2 * (codes + TERM_CODES)): the points, then ones to multiply the norm term's codes.
2. (queries, largest nprobe): the lists, padded with -1.
3. The same shape: each list's bias, which makes a score the negated distance. See `codebook`.
4. (queries, 3): the distance of the lists that are not probed, the point's length, and the share
   of the probed entries that are allowed.
"""
UNPROBED, LENGTH, SHARE = range(3)  # The columns of the statistics.

MASS_POWER = 0.7

_SPREAD_WEIGHT = 0.5  # This share of a list's spread counts as distance, since its rows lie off it.
_WITH_SPREAD, _WITH_TERM, _PLAIN = range(3)  # The rows of `centroid_offsets`.
_FIRST_ROWS = 48.0  # The "first" list is the one at which this many allowed rows have been passed.
_NEAREST_BASE = 1e-9  # Keeps the gap finite for a query on a centroid.
_SOFTMIN_SQUARINGS = 4  # In the soft minimum, a list counts by its distance to the power -16.
_SOFTMIN_RATIOS = (np.float32(0.01), np.float32(20))  # Keep that power within float32.
_SORTED_LISTS = 8
_HALVINGS, _GAP_HALVINGS = 12, 6
_USUAL_LISTS = 8  # Only a first guess, from which the gap is doubled or halved.


def centroid_offsets(quantizer: Quantizer, centroids: PackedMatrix) -> Vectors:
    """Shape (3, lists): the part of each list's distance that no query changes. Zero under dot.

    It is taken from the `centroids` as they are rounded, so that their error cancels near them.
    """
    partition, codebook, rounded = quantizer.partition, quantizer.codebook, centroids.unpacked()
    squares = np.vecdot(rounded, rounded)
    spread, term = _SPREAD_WEIGHT * partition.spreads, 2 * codebook.lowest_term
    offsets: Vectors = np.array([squares + spread, squares + term, squares])
    return offsets * np.float32(codebook.euclidean / 2)


@kernel
def allowed_rows(sizes: Vectors, members: Slots, allowed: PackedBits) -> Vectors:
    """Estimates the `weights`, from (lists,) sizes and a (lists, any) sample of their members."""
    weights = np.empty_like(sizes)
    for number in range(len(sizes)):
        passed = 0
        for i in range(members.shape[1]):
            passed += is_set(allowed, members[number, i])
        weights[number] = sizes[number] * passed / members.shape[1]
    return weights


@kernel
def _extremes(values: Vectors) -> tuple[float, float]:
    """The minimum and maximum of (n,) values.

    Only integers' minimum vectorises. Floats sort as their bits do, but negative ones backwards.
    """
    bits, magnitude = values.view(np.int32), np.int32(0x7FFFFFFF)
    low, high = magnitude, np.int32(~magnitude)
    for i in range(len(bits)):
        key = np.int32(bits[i] ^ (bits[i] >> 31 & magnitude))
        low, high = min(low, key), max(high, key)
    least = np.int32(low ^ (low >> 31 & magnitude)).view(np.float32)
    most = np.int32(high ^ (high >> 31 & magnitude)).view(np.float32)
    return np.float64(least), np.float64(most)


@kernel
def _cost_range(costs: Vectors, weights: Vectors) -> tuple[float, float]:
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
    """The allowed rows in the lists that cost no more than `limit`."""
    mass, single = np.float32(0), np.float32(limit)
    for number in range(len(costs)):
        mass += weights[number] if costs[number] <= single else np.float32(0)
    return float(mass)


@kernel
def _within(costs: Vectors, limit: float, found: Ints) -> int:
    """Puts the few lists that cost no more than `limit` in `found`, and returns their number."""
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
def _probe_one(
    costs: Vectors,
    weights: Vectors,
    mean_size: float,
    square: float,
    probe_budget: float,
    found: Ints,
) -> tuple[int, float]:
    """Puts one query's lists in (lists + 1,) `found`, and returns nprobe and the limit on cost.

    `square` is half the query's squared length, or -1 under dot.
    """
    start, last = _cost_range(costs, weights)
    allowance = probe_budget * (max(start + square, _NEAREST_BASE) if square >= 0 else 1.0)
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
        number, at = lists[i], min(i, _SORTED_LISTS)
        if costs[number] < costs[lists[at - 1]]:
            lists[i] = lists[at - 1]
            at -= 1
            while at and costs[number] < costs[lists[at - 1]]:
                lists[at] = lists[at - 1]
                at -= 1
            lists[at] = number


@kernel
def _unprobed_distance(
    costs: Vectors,
    offsets: Vectors,
    dots: Vectors,
    weights: Vectors,
    mean_size: float,
    limit: float,
    shift: float,
) -> float:
    """A soft minimum of the distances of the lists whose cost is past `limit`.

    A list's distance is `offsets - dots + shift`, of shapes (lists,). Many near lists give a lower
    result than one does, and lists with few allowed rows count for little.
    """
    unit, total = np.float32(max(limit + shift, _NEAREST_BASE)), np.float32(0)
    single, moved = np.float32(limit), np.float32(shift)
    for number in range(len(costs)):
        distance = max(offsets[number] - dots[number] + moved, unit / _SOFTMIN_RATIOS[1])
        closeness = max(unit / distance, _SOFTMIN_RATIOS[0])
        for _ in range(_SOFTMIN_SQUARINGS):  # Numba would take a power in float64.
            closeness *= closeness
        total += weights[number] * closeness if costs[number] > single else np.float32(0)
    return float(unit * (total / mean_size) ** (-1 / 2**_SOFTMIN_SQUARINGS))


@kernel
def select_lists(
    points: Vectors,
    panels: Panels,
    steps: Vectors,
    offsets: Vectors,
    euclidean: bool,
    sizes: Vectors,
    weights: Vectors,
    probe_budget: float,
) -> tuple[Probes, float]:
    """The probes of (queries, 2 * codes) points, and the mean number of entries in a query's lists.

    `panels` and `steps` are the (lists, 2 * codes) centroids as a `PackedMatrix`, `offsets` is
    `centroid_offsets`, and `sizes` is (lists,).
    """
    dots = products(points, panels, steps)
    count, mean_size = len(sizes), max(1.0, _mass_within(sizes, sizes, np.inf) / len(sizes))
    queries = np.ones((len(points), points.shape[1] + 2 * TERM_CODES), np.float32)
    chosen, taken = np.empty((len(points), count + 1), np.int64), np.empty(len(points), np.int64)
    costs, widest = np.empty(count, np.float32), 1
    halves, stats = np.zeros(len(points), np.float32), np.empty((len(points), 3))
    for row in range(len(points)):
        square = np.float32(0)
        for column in range(points.shape[1]):
            queries[row, column] = points[row, column]
            square += points[row, column] * points[row, column]
        for number in range(count):
            costs[number] = offsets[_WITH_SPREAD, number] - dots[row, number]
        half = float(square) / 2 if euclidean else -1.0
        nprobe, limit = _probe_one(costs, weights, mean_size, half, probe_budget, chosen[row])
        _nearest_first(chosen[row, :nprobe], costs)
        taken[row], widest, halves[row] = nprobe, max(widest, nprobe), max(half, 0.0)
        stats[row, UNPROBED], stats[row, LENGTH] = np.inf, np.sqrt(square)
        if nprobe < count:
            # Under dot, distances are shifted so that the limit lies at the query's length.
            shift = half if euclidean else stats[row, LENGTH] - limit
            distance = _unprobed_distance(
                costs, offsets[_PLAIN], dots[row], weights, mean_size, limit, shift
            )
            stats[row, UNPROBED] = distance if euclidean else distance - shift

    lists, scanned = np.empty((len(points), widest), np.int64), 0.0
    biases = np.empty((len(points), widest), np.float32)
    for row in range(len(points)):
        size = weight = 0.0
        for i in range(taken[row]):
            number = lists[row, i] = chosen[row, i]
            biases[row, i] = dots[row, number] - offsets[_WITH_TERM, number] - halves[row]
            size, weight = size + sizes[number], weight + weights[number]
        scanned, stats[row, SHARE] = scanned + size, (weight + 1) / (size + 1)
        for i in range(taken[row], widest):
            lists[row, i], biases[row, i] = -1, biases[row, 0]
    return (queries, lists, biases, stats), scanned / len(points)
