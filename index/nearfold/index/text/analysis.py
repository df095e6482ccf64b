"""Turns text into terms, which are 62-bit hashes of folded and stemmed words.

An analyzer gives tokens. A token is a term, with the `Kind` of that occurrence in two more bits.
"""

import threading
import unicodedata
from collections.abc import Iterator
from enum import IntEnum
from functools import cache
from hashlib import blake2b
from itertools import pairwise

import numpy as np
import regex
import Stemmer
from numpy.typing import NDArray

from nearfold.index.arrays import Ints
from nearfold.index.jit import kernel

Terms = NDArray[np.uint64]
Tokens = NDArray[np.uint64]

NO_STEMS = "none"
LANGUAGES = (*Stemmer.algorithms(), NO_STEMS)
VERSION = f"1, Snowball {Stemmer.version()}, Unicode {unicodedata.unidata_version}"
"""All that a term depends on. A saved index of another version is built again."""

_KIND_MASK = 3
_DASHES = frozenset(["-", "--", "\u2013", "\u2014"])
_LONGEST_CACHED = 64  # Characters.
_MOST_CACHED = 1 << 17  # About 20 MB.

_UNSPACED = (
    r"[[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
    r"&&[\p{L}\p{Nl}]]"
)
_SPACED = rf"[[\p{{L}}\p{{N}}]--{_UNSPACED}][[\p{{L}}\p{{N}}\p{{M}}]--{_UNSPACED}]*"
_RUN = regex.compile(
    rf"((?:{_UNSPACED}\p{{M}}*)+)|({_SPACED}(?:[-_.+']+{_SPACED})*(?:\+\+|[+#](?!\w))?)", regex.V1
)
_JOINERS = regex.compile(r"[-_.+'#]+")
_DISPENSABLE = regex.compile(r"(?<=\p{L})[-_.+']++(?=.)|(?<=\d)[-_.+']++(?=\p{L})")
"""The joiners that people leave out. Those between digits, and at the end, tell codes apart."""
_CHARACTER = regex.compile(r"\P{M}\p{M}*")
# Other marks make another letter, as in Cyrillic short i, or are vowels, as in Indic scripts.
_ACCENTS = regex.compile(
    r"(?<=[\p{Latin}\p{Greek}\p{Hebrew}\p{Arabic}])\p{Mn}+"
    r"|[\p{Default_Ignorable_Code_Point}--\u200b]",
    regex.V1,
)
# Normalizing takes time quadratic in a run of marks. Unicode's stream-safe form allows 30.
_MARK = r"[\p{M}\uff9e\uff9f\p{Default_Ignorable_Code_Point}]"
_EXTRA_MARKS = regex.compile(rf"({_MARK}{{30}}){_MARK}+")
_UNDECOMPOSED = str.maketrans(
    dict(zip("øłđðħ\u0131\u0451\u2010\u2019", "olddhi\u0435-'", strict=True))
    | {"æ": "ae", "œ": "oe", "þ": "th"}
)


class Kind(IntEnum):
    """What a token was made from. Only words count towards a text's length."""

    WORD = 0
    """A stemmed word, or one character of a script that is written without spaces."""
    COMPOUND = 1
    """Two neighbouring characters of such a script, or joined words such as "libfoo-dev"."""
    NAME = 2
    """A string with no space in it, or the label that starts one, as in "vim: an editor"."""


def terms_of(tokens: Tokens) -> Terms:
    return tokens & ~np.uint64(_KIND_MASK)


def kinds_of(tokens: Tokens) -> NDArray[np.uint64]:
    return tokens & np.uint64(_KIND_MASK)


@kernel
def counted(rising: Tokens) -> tuple[Tokens, Terms, Ints]:
    """The first token of each distinct term among sorted tokens, those terms, and their counts."""
    tokens, terms = np.empty_like(rising), np.empty_like(rising)
    counts, size = np.zeros(len(rising), np.int64), 0
    for token in rising:
        term = token & ~np.uint64(_KIND_MASK)
        if not size or terms[size - 1] != term:
            tokens[size], terms[size] = token, term
            size += 1
        counts[size - 1] += 1
    return tokens[:size], terms[:size], counts[:size]


class Analyzer(dict[str, bytes]):
    """The analysis of one language. As a dictionary, it caches the tokens of pieces of text."""

    def __init__(self, language: str) -> None:
        self._stem = str if language == NO_STEMS else Stemmer.Stemmer(language, 0).stemWord
        self._stemming = threading.Lock()

    def tokens(self, query: str) -> Tokens:
        pieces = query.split()
        return np.frombuffer(self._packed(pieces, is_named=len(pieces) == 1), np.uint64)

    def packed(self, text: str) -> bytes:
        """The tokens of one of a document's strings, at 8 bytes each."""
        pieces = text.split()
        is_named = len(pieces) < 2 or pieces[0].endswith(":") or pieces[1] in _DASHES
        return self._packed(pieces, is_named)

    def required(self, text: str) -> Terms:
        """The terms that a document must hold to have the text's words. A code counts whole."""
        tokens: list[bytes] = []
        for unspaced, code in _RUN.findall(_folded(text)):
            tokens += _of_unspaced(unspaced) if unspaced else [*self._of_code(code)][-1:]
        return terms_of(np.frombuffer(b"".join(tokens), np.uint64))

    def __missing__(self, piece: str) -> bytes:
        """The tokens of some text with no space in it."""
        runs = _RUN.findall(_folded(piece))
        packed = b"".join(
            token
            for unspaced, code in runs
            for token in (_of_unspaced(unspaced) if unspaced else self._of_code(code))
        )
        if len(piece) <= _LONGEST_CACHED:
            if len(self) >= _MOST_CACHED:
                self.clear()
            self[piece] = packed
        return packed

    def _packed(self, pieces: list[str], is_named: bool) -> bytes:
        packed = b"".join(map(self.__getitem__, pieces))
        if packed and is_named:
            return packed + _token(f"={_folded(pieces[0]).removesuffix(':')}", Kind.NAME)
        return packed

    def _of_code(self, code: str) -> Iterator[bytes]:
        """The tokens of one word, or of several that are joined and then of their whole."""
        words = _JOINERS.split(code)
        yield from (_token(self._stemmed(word), Kind.WORD) for word in words if word)
        if len(words) > 1:
            yield _token(self._stemmed(_DISPENSABLE.sub("", code)), Kind.COMPOUND)

    def _stemmed(self, word: str) -> str:
        with self._stemming:
            stem: str = self._stem(word)
        return stem


@cache
def analyzer(language: str) -> Analyzer:
    """The analyzer of one of `LANGUAGES`."""
    return Analyzer(language)


def _of_unspaced(run: str) -> Iterator[bytes]:
    characters = _CHARACTER.findall(run)
    yield from (_token(character, Kind.WORD) for character in characters)
    yield from (_token(one + other, Kind.COMPOUND) for one, other in pairwise(characters))


def _folded(text: str) -> str:
    """The text without case, accents or variant forms."""
    if text.isascii():
        return text.lower()
    composed = unicodedata.normalize("NFKC", _EXTRA_MARKS.sub(r"\1", text))
    decomposed = unicodedata.normalize("NFKD", composed.casefold())
    return unicodedata.normalize("NFC", _ACCENTS.sub("", decomposed)).translate(_UNDECOMPOSED)


def _token(text: str, kind: Kind) -> bytes:
    digest = blake2b(text.encode(), digest_size=8).digest()
    return bytes((digest[0] & ~_KIND_MASK | kind,)) + digest[1:]
