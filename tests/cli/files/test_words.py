import pytest

from nearfold.cli.output import UserError
from tests.cli.files.reading import notes_of, read

WORDS = ["the", '"', ",", "007", "#", "nan", "a\N{NO-BREAK SPACE}b", ". . ."]
VECTORS = [[(-1) ** row * 0.5, row % 3 + 0.25, -0.125] for row in range(len(WORDS))]
GLOVE = "".join(f"{word} {x} {y} {z}\n" for word, (x, y, z) in zip(WORDS, VECTORS, strict=True))


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "a.txt").write_bytes(text.encode())
        return tmp_path / "a.txt"

    return save


@pytest.mark.parametrize("header", ["", "8 3\n"])
@pytest.mark.parametrize("ending", ["\n", " \n", "\r\n"])
def test_any_word_is_an_id(saved, header, ending):
    assert read(saved((header + GLOVE).replace("\n", ending))) == (WORDS, VECTORS, [{}] * 8)


def test_numbers_are_words_beneath_a_header_as_node2vec_writes(saved):
    assert read(saved("2 2\n7 0.5 1\n3 1.5 2\n"))[:2] == (["7", "3"], [[0.5, 1], [1.5, 2]])


def test_words_become_payload_if_the_rows_are_numbered(saved):
    assert read(saved(GLOVE), id_column="")[2] == [{"word": word} for word in WORDS]


def test_a_flag_parts_a_count_from_the_vector(saved):
    assert read(saved('" 900 0.5 1.5\nof 700 0.25 0.5\n'), vector_columns="3..4") == (
        ['"', "of"],
        [[0.5, 1.5], [0.25, 0.5]],
        [{"2": 900}, {"2": 700}],
    )


def test_the_head_of_a_longer_file_is_read_with_a_remark(saved):
    assert "says 2,000 words, but it has 8" in notes_of(saved("2000 3\n" + GLOVE))[-1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GLOVE + "a 1 2\n", "line 9 has a vector of 2 values"),
        (GLOVE + "a 1 2 3 4\n", "line 9 has a vector of 4 values"),
        (GLOVE + "a 1 2 x\n", "line 9 has 'x'"),
        (GLOVE + "a 1,5 2\n", "line 9 has a comma"),
        ("a\t0.5 1.5 2.5\nb\t1.5 0.5 2.5\n", "--vector-columns"),
        ("the 900 0.5 1.5\nof 700 0.25 0.5\n", "'2' could be dimensions or payload"),
    ],
)
def test_a_line_that_is_not_a_word_and_its_vector_is_refused(saved, text, message):
    with pytest.raises(UserError, match=message):
        read(saved(text))
