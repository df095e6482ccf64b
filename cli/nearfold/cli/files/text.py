"""A text file's lines."""

from collections.abc import Iterator
from io import StringIO
from pathlib import Path
from typing import IO

from nearfold.cli.output import UserError

_BUFFER_BYTES = 1 << 20


def lines(path: Path, encoding: str) -> Iterator[str]:
    """Yields each line with its ending, and refuses one that is not in the encoding."""
    number = 1
    try:
        with _opened(path, encoding) as file:
            for text in file:
                is_one = (at := text.find("\r")) < 0 or text[at:] == "\r\n"
                for line in (text,) if is_one else split(text):
                    if not line.isascii():
                        line.encode()
                    yield line
                    number += 1
    except UnicodeError:
        raise UserError(
            f"line {number} is not {encoding.removesuffix('-sig')} text; give the file's"
            " --encoding, such as cp1252 or utf-16"
        ) from None


def chunks(path: Path, encoding: str, size: int) -> Iterator[bytes]:
    """Yields whole lines as UTF-8, about `size` characters at a time."""
    try:
        with _opened(path, encoding) as file:
            while text := file.read(size):
                yield text.encode() + file.readline().encode()
    except UnicodeError:
        for _ in lines(path, encoding):  # It raises the error that names the line.
            pass
        raise


def split(text: str) -> Iterator[str]:
    """The lines, which end in LF, CRLF or CR."""
    return StringIO(text, newline="")


def _opened(path: Path, encoding: str) -> IO[str]:
    """The file, with only LF ending a line. Python is several times slower to look for CR too."""
    try:
        return path.open("r", _BUFFER_BYTES, encoding, "surrogateescape", newline="\n")
    except LookupError:
        raise UserError(f"--encoding is {encoding!r}, which is no known encoding") from None
