"""A text file's lines."""

from collections.abc import Iterator
from pathlib import Path

from nearfold.cli.output import UserError


def lines(path: Path, encoding: str) -> Iterator[str]:
    """Yields each line with its ending, and refuses one that is not in the encoding."""
    number = 1
    try:
        with path.open(encoding=encoding, errors="surrogateescape", newline="") as file:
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
