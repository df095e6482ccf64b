import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nearfold.cli.output import UserError
from tests.cli.files.reading import jsonl, parquet, read


def part(path, *rows, **columns):
    parquet(path, id=[*rows], embedding=[[row, 0.5] for row in rows], **columns)


@pytest.mark.parametrize("names", [["."], ["data/part-*.parquet"], ["**/*.parquet"], ["data"]])
def test_a_folder_or_a_pattern_is_read_in_the_order_of_its_numbers(tmp_path, names):
    part(tmp_path / "data/part-10.parquet", 3, late=["x"])
    part(tmp_path / "data/part-2.parquet", 1, 2)
    part(tmp_path / "data/part-0.parquet")
    for other in ("_SUCCESS", ".part-2.parquet.crc", "README.md", "dataset_info.json"):
        (tmp_path / "data" / other).write_text("{}")
    assert read(*(tmp_path / name for name in names)) == (
        ["1", "2", "3"],
        [[1, 0.5], [2, 0.5], [3, 0.5]],
        [{}, {}, {"late": "x"}],
    )


def test_the_folders_of_a_partitioned_table_give_fields(tmp_path):
    part(tmp_path / "year=2020/zip=00501/a.parquet", 1, n=[1])
    part(tmp_path / "year=2021/zip=10001/city=S%C3%A3o Paulo/a.parquet", 2)
    part(tmp_path / "year=__HIVE_DEFAULT_PARTITION__/a.parquet", 3)
    assert read(tmp_path)[2] == [
        {"n": 1, "year": 2020, "zip": "00501"},
        {"year": 2021, "zip": "10001", "city": "São Paulo"},
        {},
    ]


def test_ids_that_are_only_in_the_names_of_folders_are_not_passed_over(tmp_path):
    parquet(tmp_path / "id=7/a.parquet", vector=[[0.5]])
    with pytest.raises(UserError, match="--id-column"):
        read(tmp_path)


def test_parts_may_be_compressed_text(tmp_path):
    for row in range(2):
        text = json.dumps({"id": row, "vector": [row, 1]})
        (tmp_path / f"part-{row}.json.gz").write_bytes(gzip.compress(text.encode()))
    (tmp_path / "part-2.json").touch()
    assert read(tmp_path) == (["0", "1"], [[0, 1], [1, 1]], [{}, {}])


@pytest.mark.parametrize("start", [0, 2])
def test_an_index_that_only_numbers_the_rows_of_the_parts_gives_no_ids(tmp_path, start):
    for name, first in {"a": 0, "b": start}.items():
        index = {"kind": "range", "name": None, "start": first, "stop": first + 2, "step": 1}
        noted = {"pandas": json.dumps({"index_columns": [index]})}
        table = pa.table({"vector": [[0.5]] * 2}).replace_schema_metadata(noted)
        pq.write_table(table, tmp_path / f"{name}.parquet")
    assert read(tmp_path)[:2] == ([], [[0.5]] * 4)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"id": [1], "embedding": [[1, 2]]}, "row 0 of b.parquet repeats .* row 0 of a.parquet"),
        ({"id": [2], "embedding": [[1]]}, "row 0 of b.parquet has a vector of 1 values"),
        ({"embedding": [[1, 2]]}, "b.parquet: its id is none, but that of a.parquet is 'id'"),
        ({"id": [2], "w": [0.5], "h": [1.5]}, "b.parquet: its vector is 'w', 'h'"),
    ],
)
def test_a_part_that_differs_is_refused_by_name(tmp_path, second, message):
    part(tmp_path / "a.parquet", 1)
    parquet(tmp_path / "b.parquet", **second)
    with pytest.raises(UserError, match=message):
        read(tmp_path)


def test_a_column_may_not_be_numbers_in_one_part_and_text_in_another(tmp_path):
    for name, code in {"a": "10001", "b": "00501"}.items():
        (tmp_path / f"{name}.csv").write_text(f"x0,x1,zip\n0.5,1.5,{code}\n")
    with pytest.raises(UserError, match="'zip' is text in only some"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("save", "other"),
    [(lambda folder: part(folder / "a.parquet", 1), "logo.png"),
     (lambda folder: jsonl(folder / "a.jsonl", [[1, 0.5]]), "b.npy")],
)  # fmt: skip
def test_a_folder_of_several_kinds_needs_a_format(tmp_path, save, other):
    save(tmp_path)
    kind = next(tmp_path.iterdir()).suffix
    with (tmp_path / other).open("wb") as file:
        np.save(file, np.ones((1, 2)))
    with pytest.raises(UserError, match=r"several kinds.*--format"):
        read(tmp_path)
    assert read(tmp_path, format=kind)[1] == [[1, 0.5]]
