"""Which texts a query's words find."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.kernels.ids import Ids
from nearfold.index.text.analysis import LANGUAGES, analyzer
from nearfold.index.text.index import TextIndex
from nearfold.index.text.segment import EMPTY


def index_of(documents, language="english"):
    strings = ([each] if isinstance(each, str) else each for each in documents)
    empty = TextIndex.of(language, 0, EMPTY, 0)
    return empty.updated(1, Bitmap.everything(len(documents)), enumerate(strings))


def first(query, documents):
    index, ids = index_of(documents), Ids.of([*map(str, range(len(documents)))])
    slots, _ = index.best(index.stats(query).query(), Bitmap.everything(ids.length), ids, 1)
    return documents[slots[0]]


@pytest.mark.parametrize(
    ("language", "query", "text"),
    [
        ("english", "running shoe", "He RUNS in these Shoes."),
        ("english", "cafe naive", "a naïve CAFÉ"),
        ("english", "café", "cafe\u0301 au lait"),
        ("english", "strasse", "die Straße"),
        ("english", "lodz oresund", "Łódź and Øresund"),
        ("english", "istanbul", "İSTANBUL airport"),
        ("english", "file 42", "\ufb01le \uff14\uff12"),
        ("english", "hyphenation", "hyphen\u00adation rules"),
        ("english", "user", "the user\u2019s guide"),
        ("english", "boundary layer", "boundary-layers"),
        ("english", "e-mail wifi nodejs", "email, wi-fi or node.js"),
        ("english", "dont OBrien", "don't ask O\u2019Brien"),
        ("english", "XR-200", "the xr200 pump"),
        ("english", "libfoo", "install (libfoo-dev), then"),
        ("english", "xr200", "the XR-200 pump"),
        ("english", "foo bar", "call foo_bar()"),
        ("english", 'title:"a" AND (b*', "title a and b"),
        ("german", "haus", "alte Häuser"),
        ("french", "avion", "l'avion et les avions"),
        ("russian", "новая елка", "Новые ёлки"),
        ("greek", "οδος", "ΟΔΌΣ"),
        ("arabic", "كتب", "كَتَبَ"),
        ("hindi", "किताब", "यह किताब है"),
        ("none", "東京", "私は東京都に住む"),
        ("none", "猫", "黒い猫がいる"),
        ("none", "iphone 手机", "新iPhone手机壳"),
        ("none", "カメラ", "デジタル\uff76\uff92\uff97"),
        ("none", "서울", "서울에서 왔다"),
        ("none", "ภาษา", "ภาษาไทย"),
    ],
)
def test_a_text_has_the_words(language, query, text):
    assert index_of([text, "other"], language).holding(query).slots.tolist() == [0]


@pytest.mark.parametrize(
    ("language", "query", "text"),
    [
        ("english", "shock wave", "shock only"),
        ("english", "chess", "duchess"),
        ("english", "C++", "C and C#"),
        ("english", "XR-200", "XR-300 costs 200"),
        ("english", "1.23", "12.3 or 123"),
        ("none", "shoe", "shoes"),
        ("none", "東京", "京の東"),
        ("none", "カラス", "ガラス"),
        ("none", "мой", "мои"),
        ("none", "कम", "काम"),
    ],
)
def test_a_text_lacks_the_words(language, query, text):
    assert not index_of([text], language).holding(query).count


@pytest.mark.parametrize(
    ("query", "wanted", "rivals"),
    [
        ("XR-200", "manual for the XR-200 pump", ["XR-300 200", "200 XR", "XR-2000"]),
        ("libfoo-dev", "get libfoo-dev from there", ["libfoo dev", "libfoo-dev-doc"]),
        ("C++", "a book on C++, in short", ["a C", "on C#"]),
        ("1.2.3", "notes on version 1.2.3.", ["3.2.1", "1 2 3"]),
        ("vim", "vim: a text editor", ["vim-doc: on vim, for vim", "gvim - vim"]),
        ("vim", "Vim - a text editor", ["vim-doc: on vim, for vim", "vim vim"]),
        ("Vim", ["vim", "a text editor, " * 3], [["vim-doc", "vim vim"], ["vim-gtk", "for vim"]]),
    ],
)
def test_an_exact_name_or_code_comes_first(query, wanted, rivals):
    assert first(query, [*rivals, wanted, *["some other text of usual length"] * 20]) == wanted


@given(st.text(), st.sampled_from(LANGUAGES))
def test_any_text_with_a_word_finds_itself(text, language):
    found = index_of([text], language).holding(text)
    assert found.count == bool(analyzer(language).packed(text))


@pytest.mark.parametrize("marks", ["\u0316\u0301", "\uff9e\u0301", "\u0316\u0301" * 9 + "\u200d"])
def test_marks_past_the_thirtieth_are_dropped_before_they_are_sorted(marks):
    tokens = analyzer("none").tokens
    assert [*tokens("\u0436" + marks * 50_000)] == [*tokens("\u0436" + (marks * 30)[:30])]
