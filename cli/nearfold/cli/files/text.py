"""A text file's lines."""

from collections.abc import Iterator
from io import StringIO
from pathlib import Path

from nearfold.cli.output import UserError

_BUFFER_BYTES = 1 << 20


def lines(path: Path, encoding: str) -> Iterator[str]:
    """Yields each line with its ending, and refuses one that is not in the encoding."""
    number = 1
    try:
        # Python finds LF alone several times faster than it finds every kind of ending.
        with path.open("r", _BUFFER_BYTES, encoding, "surrogateescape", "\n") as file:
            for text in file:
                is_one = (at := text.find("\r")) < 0 or text[at:] == "\r\n"
                for line in (text,) if is_one else StringIO(text, newline=""):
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
