import numpy as np
import pytest

from nearfold.cli.files import source
from nearfold.cli.output import UserError
from tests.cli.files.reading import parquet, read

VECTORS = [[0.5, 1.5], [2.5, 3.5], [4.5, 5.5]]
IDS = ["007", '"', "a b"]


@pytest.fixture
def beside(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BATCH_VALUES", 4)
    np.savetxt(tmp_path / "vectors.tsv", VECTORS, delimiter="\t")

    def save_and_read(flag, name, content, **options):
        path = tmp_path / name
        content(path) if callable(content) else path.write_bytes(content.encode())
        ids, vectors, payloads = read(tmp_path / "vectors.tsv", **{flag: path}, **options)
        assert vectors == VECTORS
        return ids, payloads

    return save_and_read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ids.txt", '007 \n"\na b\n\n'),
        ("vocab", '007\r\n"\r\na b'),
        ("ids.tsv", 'id\n007\n"\na b\n'),
        ("ids.csv", 'n,id\n1,007\n2,""""\n3,a b\n'),
        ("ids.json", '["007", "\\"", "a b"]'),
        ("ids.npy", lambda path: np.save(path, IDS)),
        ("ids.parquet", lambda path: parquet(path, id=IDS)),
    ],
)
def test_ids_come_from_a_list_or_a_table(beside, name, content):
    assert beside("ids", name, content) == (IDS, [{}] * 3)


def test_one_column_of_the_projectors_metadata_is_labels_with_no_header(beside):
    assert beside("payloads", "m.tsv", 'cat\n\n"\n')[1] == [{"label": "cat"}, {}, {"label": '"'}]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.tsv", 'Word\tCount\n007\t1\n"\t2\na b\t3\n'),
        ("m.tsv", 'word\tcount\n007\t1\n""""\t2\na b\t3\n'),
        ("m.json", '[{"word": "007", "count": 1}, {"word": "\\"", "count": 2},'
                   ' {"word": "a b", "count": 3}]'),
        ("m.parquet", lambda path: parquet(path, word=IDS, count=[1, 2, 3])),
    ],
)  # fmt: skip
def test_a_table_gives_payloads_and_may_give_ids(beside, name, content):
    counts = [{"count": count} for count in (1, 2, 3)]
    assert beside("payloads", name, content, id_column="word") == (IDS, counts)
    assert beside("payloads", name, content)[1][1] == {"word": '"', "count": 2}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("ids.txt", "a\n", "there are 3 vectors, but .* has 1 rows"),
        ("ids.txt", "name\na\nb\nc\n", "there are 3 vectors, but .* has 4 rows; .* no header"),
        ("ids.txt", "a\n\nc\n", "ids.txt: line 2 has no id"),
        ("ids.txt", "a\nb\na\n", "line 3 repeats the id 'a' of line 1"),
        ("ids.csv", "name,n\na,1\nb,2\nc,3\n", "--id-column"),
    ],
)
def test_a_side_file_that_does_not_fit_is_refused(beside, name, content, message):
    with pytest.raises(UserError, match=message):
        beside("ids", name, content)


def test_ids_in_both_files_must_agree(tmp_path):
    parquet(tmp_path / "a.parquet", id=["a", "b"], vector=VECTORS[:2], n=[1, 2])
    parquet(tmp_path / "same.parquet", id=["a", "b"], m=[3, 4])
    parquet(tmp_path / "sorted.parquet", id=["b", "a"], m=[4, 3])
    assert read(tmp_path / "a.parquet", payloads=tmp_path / "same.parquet")[2][1] == {
        "n": 2,
        "m": 4,
    }
    with pytest.raises(UserError, match=r"row 0 has the id 'a', but .* gives it 'b'"):
        read(tmp_path / "a.parquet", payloads=tmp_path / "sorted.parquet")
