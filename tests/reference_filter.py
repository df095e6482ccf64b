"""What a `where` dictionary means, written plainly, for tests to compare the engine with."""

import operator
from datetime import UTC, datetime, timedelta

COMPARISONS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def matches(where, payload, item=None):
    """Whether a decoded payload passes a valid filter of plain JSON values. None passes all.

    `item` is its id. `$text` is for words that are their own stems, between spaces.
    """
    return all(_clause(key, operand, payload or {}, item) for key, operand in (where or {}).items())


def _clause(key, operand, payload, item):
    if key == "$id":
        return item in operand
    if key == "$and":
        return all(matches(part, payload, item) for part in operand)
    if key == "$or":
        return any(matches(part, payload, item) for part in operand)
    if key == "$not":
        return not matches(operand, payload, item)
    values = values_at(payload, key)
    return _passes(values, operand if isinstance(operand, dict) else {"$eq": operand})


def values_at(value, field):
    """`field` is what is left of the field's name, or None at its end."""
    if isinstance(value, list) and value:
        return [found for element in value for found in values_at(element, field)]
    if field is None:
        return [value]
    found = []
    for key, member in value.items() if isinstance(value, dict) else ():
        if key == field:
            found += values_at(member, None)
        elif field.startswith(key + "."):
            found += values_at(member, field[len(key) + 1 :])
    return found


def _passes(values, tests):
    def has(wanted):
        missing = wanted is None and not values
        return missing or any(_compare(operator.eq, value, wanted) for value in values)

    strings = [value for value in values if isinstance(value, str)]
    checks = {
        "$eq": has,
        "$ne": lambda wanted: not has(wanted),
        "$in": lambda wanted: any(map(has, wanted)),
        "$nin": lambda wanted: not any(map(has, wanted)),
        "$exists": lambda wanted: bool(values) == wanted,
        "$text": lambda words: {*words.split()} <= {*" ".join(strings).split()},
        "$prefix": lambda start: any(string.startswith(start) for string in strings),
        "$not": lambda inner: not _passes(values, inner),
    }
    bounds = [(COMPARISONS[name], bound) for name, bound in tests.items() if name in COMPARISONS]
    in_range = any(all(_compare(how, value, bound) for how, bound in bounds) for value in values)
    others = (checks[name](operand) for name, operand in tests.items() if name not in COMPARISONS)
    return (in_range or not bounds) and all(others)


def _compare(how, value, operand):
    if (wanted := _moment(operand)) is not None:
        if (moment := _moment(value)) is None:
            return False
        is_day = len(operand) == len("2024-03-01")
        return how((moment - wanted) // timedelta(days=1), 0) if is_day else how(moment, wanted)
    numbers = type(value) in (int, float) and type(operand) in (int, float)
    return (numbers or type(value) is type(operand)) and how(value, operand)


def _moment(value):
    """Reads dates to the microsecond."""
    if not isinstance(value, str) or value[4:8:3] != "--":
        return None
    try:
        moment = datetime.fromisoformat(value)
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
