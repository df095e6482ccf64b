"""A text file's lines."""

from collections.abc import Iterator
from pathlib import Path

from nearfold.cli.output import UserError

_BUFFER_BYTES = 1 << 20


def lines(path: Path, encoding: str, newline: str | None = "") -> Iterator[str]:
    """Yields each line with its ending, and refuses one that is not in the encoding.

    `newline` is as for `open`. None is quicker, where no ending can be part of a value.
    """
    number = 1
    try:
        with path.open("r", _BUFFER_BYTES, encoding, "surrogateescape", newline) as file:
            for line in file:
                if not line.isascii():
                    line.encode()
                yield line
                number += 1
    except LookupError:
        raise UserError(f"--encoding is {encoding!r}, which is no known encoding") from None
    except UnicodeError:
        raise UserError(
            f"line {number} is not {encoding.removesuffix('-sig')} text; give the file's"
            " --encoding, such as cp1252 or utf-16"
        ) from None
