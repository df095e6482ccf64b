from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nearfold.cli.files import records
from nearfold.cli.files.cells import NumberFormat
from nearfold.cli.files.formats import opened
from nearfold.cli.files.heading import Heading
from nearfold.cli.files.records import Body
from nearfold.cli.files.source import ReadOptions
from nearfold.cli.output import UserError
from tests.cli.files.reading import read

CLEAN = "id,x0,x1,x2,label,year\n007,0.5,-1.25,3,café,2020\nb,1.5,2,4,tea,2021\nc,2.5,0,5,tea,\n"
ITEMS = (
    ["007", "b", "c"],
    [[0.5, -1.25, 3], [1.5, 2, 4], [2.5, 0, 5]],
    [{"label": "café", "year": 2020}, {"label": "tea", "year": 2021}, {"label": "tea"}],
)
LINES = CLEAN.splitlines()


@pytest.fixture
def table(tmp_path):
    def save_and_read(text, suffix=".csv", **options):
        path = tmp_path / f"table{suffix}"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return read(path, **options)

    return save_and_read


FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", ", "),
    "blank rows": CLEAN.replace("\nb", "\n\n,,,,,\n  \nb") + "\n\n",
    "title": "Samples of 2021\n\n" + CLEAN,
    "padded title": "Samples,,,,,\nExported on,2021-03-04,,,,\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "capitals": CLEAN.replace(LINES[0], LINES[0].upper()),
    "pandas index": "".join(f"{n},{line}\n" for n, line in zip(["", 0, 1, 5], LINES, strict=True)),
    "pandas index twice": "".join(
        f"{n},{line}\n" for n, line in zip([",Unnamed: 0", "0,0", "1,1", "2,2"], LINES, strict=True)
    ),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in LINES),
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "missing as NA": CLEAN.replace("tea,\n", "tea,NA\n"),
    "other order": "".join(",".join(line.split(",")[::-1]) + "\n" for line in LINES),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_as_people_save_it_gives_the_same_items(table, form):
    assert table(FORMS[form]) == ITEMS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_until_it_is_named(table, encoding):
    with pytest.raises(UserError, match=r"line \d is not utf-8 text.*--encoding"):
        table(CLEAN.encode(encoding))
    assert table(CLEAN.encode(encoding), encoding=encoding) == ITEMS


@pytest.mark.parametrize("cell", ["[0.5, 1]", "[ 0.5\n 1. ]", "(0.5, 1)", "{0.5,1}", "[5e-1,1]"])
def test_one_column_may_hold_the_vector_as_a_list(table, cell):
    assert table(f'id,embedding,n\na,"{cell}",3\n') == (["a"], [[0.5, 1]], [{"n": 3}])


@pytest.mark.parametrize(
    ("text", "options", "vectors"),
    [
        ("1.5,2\n3,4\n", {}, [[1.5, 2], [3, 4]]),
        ("1,5;2,25\n3,5;4,5\n", {}, [[1.5, 2.25], [3.5, 4.5]]),
        ("0,1\n0.5,2\n", {}, [[0.5, 2]]),
        ("0,1\n5,2\n", {"header": False}, [[0, 1], [5, 2]]),
        ("T,2,8\nI,5,12\n", {"header": False}, [[2, 8], [5, 12]]),
        ("width,height,class\n1.5,2.5,1\n", {}, [[1.5, 2.5]]),
        ("a,b,c,d\n1,2.5,3,4\n", {"vector_columns": "D,a..b"}, [[4, 1, 2.5]]),
        ("x0,x1,text\n1,2,a\0b\n", {}, [[1, 2]]),
        (f"id;v\na;{[0.5] * 50}\nb;{[1.5] * 50}\n", {}, [[0.5] * 50, [1.5] * 50]),
        ("x10,x9,x2\n1,2,3\n", {}, [[3, 2, 1]]),
        ("a;b\n1,250;2,500\n", {"decimal": ","}, [[1.25, 2.5]]),
    ],
)
def test_the_right_columns_and_rows_become_vectors(table, text, options, vectors):
    assert table(text, **options)[1] == vectors


def test_a_payload_column_has_one_type_even_if_its_odd_cell_comes_late(table):
    rows = "".join(f"1,2,{row},{row},true\n" for row in range(300))
    *_, payloads = table(f"x0,x1,zip,n,ok\n{rows}1,2,00501,7,FALSE\n", vector_columns="x*")
    assert payloads[12] == {"zip": "12", "n": 12, "ok": True}
    assert payloads[-1] == {"zip": "00501", "n": 7, "ok": False}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1.5", "n/a"), "line 3 has 'n/a' in 'x0'"),
        (CLEAN.replace("1.5", ""), "line 3 has nothing in 'x0'"),
        (CLEAN.replace("1.5", "nan"), "line 3 has nan at position 0"),
        (CLEAN.replace("1.5", "1e39"), "line 3 has 1e.39 at position 0"),
        (CLEAN.replace("café", '"two\nlines"').replace("1.5", "?"), "line 4 has '.'"),
        (CLEAN.replace("1.5", "1,5"), "line 3 has 7"),
        (CLEAN.replace("1.5,", ""), "line 3 has 5"),
        (CLEAN.replace("b,1.5", '"b,1.5'), "line 3 has a misplaced or unclosed quote"),
        (CLEAN.replace("\nc,", "\n007,"), "line 4 repeats the id '007' of line 2"),
        ("id,x\na\0b,1\na\0c,1\na\0b,1\n", "line 4 repeats the id .* of line 2"),
        (CLEAN.replace("\nc,", "\n,"), "line 4 has no id"),
        (CLEAN + "Total,4.5,0.75,12,,\n", "line 5 is a total"),
        (CLEAN.replace("x2", "X1"), "more than one column called 'x1'"),
        (LINES[0], "a header but no rows"),
        ("a;b\n1,250;2,500\n", "line 2 has 1,250.*--decimal"),
        ("a;b\n1,5;2,5\n1.250;2,5\n", "line 3 has '1.250'"),
        ("T,2,8\nI,5,12\n", "line 1 could be a header or data"),
        ("0,1\n5,2\n", "line 1 could be a header or data"),
        ("1.5,2\n1,2,3\n1,2,3\n", "line 2 has 3"),
        ("width,height,year\n1.5,2.5,2020\n", "'year' could be dimensions or payload"),
        ("width,height\n1.5,2.5 cm\n", "'height' are not plain numbers"),
        ("a0,a1,b0,b1\n1,2,3,4\n", "the vector could be 'a0', 'a1', or all"),
        ('id,v\na,"[1, 2]"\nb,"[1]"\n', "line 3 has a vector of 1 values, but line 2 has 2"),
        ("id,v\na,[1 2 ... 8 9]\n", "line 2 has a vector cut short"),
    ],
)
def test_what_cannot_be_read_in_just_one_way_is_refused_with_its_cause(table, text, message):
    with pytest.raises(UserError, match=f"table.csv: .*{message}"):
        table(text)


def numbers(rows, columns):
    return np.random.default_rng(0).normal(size=(rows, columns)).round(3)


def text_of(*columns, header=None):
    rows = zip(*(np.asarray(column).tolist() for column in columns), strict=True)
    return "".join(",".join(map(str, row)) + "\n" for row in [*filter(None, [header]), *rows])


V = numbers(12, 4)
W = numbers(40, 11)  # With one more column, the count raises no doubt by itself.
LIST = [f'"{row}"' for row in numbers(12, 8).tolist()]
BOX = ['"[1, 2, 3, 4]"'] * 12
SERIES = ["x0", "x1", "x2", "x3"]


@pytest.mark.parametrize("header", ["x0,x1,x2,x3", "a,b,c,d", "0,1,2,3", "title\nx0,x1,x2,x3"])
@pytest.mark.parametrize("comments", ["# ", "#"])
def test_a_header_that_numpy_wrote_as_a_comment_loses_no_column(tmp_path, header, comments):
    np.savetxt(tmp_path / "a.csv", V, delimiter=",", header=header, comments=comments)
    assert read(tmp_path / "a.csv") == ([], V.astype("f4").tolist(), [{}] * 12)


@pytest.mark.parametrize(
    ("index", "kept"),
    [(range(300), False), (range(1, 301), True), ([*range(299), 500], True)],
)
def test_an_index_gives_the_ids_unless_it_only_numbers_the_rows(table, index, kept):
    ids, _, payloads = table(text_of(index, *numbers(300, 4).T, header=["", *SERIES]))
    assert (ids, payloads) == ([*map(str, index)] if kept else [], [{}] * 300)


DOUBTS = {
    "ids": text_of(range(1001, 1013), *V.T),
    "ids as floats": text_of(np.arange(12.0) % 5, *V.T),
    "labels": text_of(*V.T, [0, 1] * 6),
    "prices": text_of(*V.T, [99.5, 19.5] * 6),
    "ids beside integers": text_of(range(12), *(V.T * 9).astype(int)),
    "labels beside pixels": text_of([0, 9] * 6, *(abs(V.T) * 200).astype(int)),
    "labels under numbers": text_of(*V.T, [0, 1] * 6, header=range(5)),
    "a named price": text_of(*V.T, header=["a", "b", "c", "price"]),
    "a year as a float": text_of(*V.T, [2020.0] * 12, header=[*"abcd", "built"]),
    "a series without its head": text_of(*V.T, header=["% x0", *SERIES[1:]]),
    "a series of years": text_of(*V.T, header=["w", "in2019", "in2020", "in2021"]),
    "a box beside a series": text_of(BOX, *V.T, header=["box", *SERIES]),
    "a box beside text": text_of(BOX, ["AAAA"] * 12, header=["box", "embedding"]),
    "tokens": text_of([f'"{[*range(20)]}"'] * 12, ["a"] * 12, header=["tokens", "text"]),
    "a vector between spaces": text_of(*V.T[:2], ["0.5 1.5 2.5"] * 12, header=["w", "h", "data"]),
    "a score": text_of(*W.T, abs(numbers(40, 1)[:, 0])),
    "a rating": text_of([0.5, 1.5, -0.5, 1] * 10, *W.T),
    "a rounded measure": text_of(*W.T, W[::-1, 0].round(1)),
    "one beside unit vectors": text_of(W[::-1, 0] / 3, *(W.T / np.linalg.norm(W, axis=1))),
    "one more than is usual": text_of(*numbers(40, 385).T),
    "an odd count": text_of(*W.T),
    "two more than is usual": text_of(*numbers(40, 66).T),
    "a label that starts at zero": text_of(*W.T, [0] * 40),
    "two indexes": text_of(range(1, 13), range(5, 17), LIST, header=["", "Unnamed: 0", "v"]),
}


@pytest.mark.parametrize("name", DOUBTS)
def test_a_column_that_may_be_no_part_of_the_vector_stops_the_import(table, name):
    with pytest.raises(UserError, match=r"--(vector-columns|id-column)"):
        table(DOUBTS[name])


@pytest.mark.parametrize("dim", [3, 10, 50, 128, 300])
def test_a_matrix_of_like_columns_raises_no_doubt(table, dim):
    assert np.shape(table(text_of(*numbers(40, dim).T))[1]) == (40, dim)


def test_a_dimension_that_is_always_zero_raises_no_doubt(table):
    assert np.shape(table(text_of(*W.T[:6], [0] * 40, *W.T[6:]))[1]) == (40, 12)


def test_a_doubt_is_settled_by_a_flag_or_by_the_collection(table):
    assert table(DOUBTS["labels"], vector_columns="1..4")[1] == V.astype("f4").tolist()
    assert np.shape(table(DOUBTS["labels"], dim=5)[1]) == (12, 5)
    assert np.shape(table(text_of(LIST, *V.T[:2], header=["clip", "w", "h"]))[1]) == (12, 8)


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("['a', 'b']", ["a", "b"]),
        ("['a' 'b'\n 'c']", ["a", "b", "c"]),
        ('["a", null]', ["a", None]),
        ("[1 -2]", [1, -2]),
        ("('a', 1)", ["a", 1]),
        ("{'a': {1: True}}", {"a": {"1": True}}),
        ("[]", []),
    ],
)
def test_lists_and_objects_in_cells_are_stored_as_such(table, cell, value):
    quoted = cell.replace('"', '""')
    assert table(f'x0,x1,tags\n1,2,"{quoted}"\n3,4,\n', vector_columns="x*")[2] == [
        {"tags": value},
        {},
    ]


@pytest.mark.parametrize(
    ("cells", "remarked"),
    [
        (["00501", "02134"], True),
        (["$5", "$6"], True),
        (["[1]", "[citation needed]"], True),
        (["1", "true"], True),
        (["2024-01-31", "(a) b (c)"], False),
    ],
)
def test_text_that_looks_like_something_else_gets_a_remark(tmp_path, cells, remarked):
    (path := tmp_path / "a.csv").write_text(text_of(*V[:2].T, cells, header=[*SERIES, "c"]))
    assert read(path, vector_columns="x*")[2] == [{"c": cell} for cell in cells]
    with opened(path, ReadOptions(vector_columns="x*")) as source:
        assert any("Kept 'c' as text" in note for note in source.notes) == remarked


_CELLS = st.sampled_from(["a", "", " b", '"c,d"', '"e\r\n\nf"', '"g""h"', ' "i,j"', '5" k', '"l"m'])
_ROWS = st.builds("{},{},{}".format, st.sampled_from(["1.5", " 2", '"3"', "?"]), _CELLS, _CELLS)
_LINES = st.tuples(
    _ROWS | st.sampled_from(["", " ", ",,", "1,a"]), st.sampled_from(["\n", "\r\n", "\r"])
)


@settings(max_examples=150)
@given(st.lists(_LINES, max_size=5), st.integers(1, 60))
def test_arrow_and_the_standard_library_agree_wherever_a_block_ends(tmp_path_factory, rows, size):
    path = tmp_path_factory.getbasetemp() / "blocks.csv"
    path.write_bytes("".join(map("".join, rows)).encode())
    body = Body(path, "utf-8", ",", Heading({"x": 0, "a": 1, "b": 2}, 1, []), 3, NumberFormat())

    def rows_read():
        try:
            return [
                row
                for block in body.blocks(["a", "b"], ["x"])
                for row in zip(
                    block.lines,
                    block.numbers.tolist(),
                    *(map(str.strip, cells) for cells in block.texts.values()),
                    strict=True,
                )
            ]
        except UserError as error:
            return str(error)

    with patch.object(Body, "_in_bulk", return_value=None):
        expected = rows_read()
    with patch.object(records, "BLOCK_CHARACTERS", size):
        assert rows_read() == expected


def test_amounts_in_parentheses_stay_text_and_printed_tuples_are_lists(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        'id,loss,box,x0,x1\na,"(1,250)","(1, 250)",0.5,1.5\nb,"(2,500)","(2, 500)",2.5,3.5\n'
    )
    assert read(path, vector_columns="x*")[2][0] == {"loss": "(1,250)", "box": [1, 250]}


def test_a_first_column_keeps_its_hash_sign_beside_others_like_it(tmp_path):
    (path := tmp_path / "a.csv").write_text("# baths,# beds,x0,x1\n1,2,0.5,1.5\n3,4,2.5,3.5\n")
    assert read(path, vector_columns="x*")[2][0] == {"# baths": 1, "# beds": 2}
