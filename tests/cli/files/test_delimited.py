import pytest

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
