"""Files as NumPy, pandas, h5py and others really write them."""

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from nearfold.cli.output import UserError
from tests.cli.files.reading import notes_of, parquet, read

V = np.random.default_rng(0).normal(size=(40, 16)).astype("f4")
KEYS = np.random.default_rng(1).permutation(900)[:40] + 100
IDS = [*map(str, KEYS)]
NAMES = [f"doc-{key}" for key in KEYS]
SERIES = [f"x{at}" for at in range(16)]
GAPS = [None if row % 3 == 0 else row + 0.5 for row in range(40)]


@pytest.fixture
def matrix(tmp_path):
    np.save(tmp_path / "v.npy", V)
    return tmp_path / "v.npy"


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
@pytest.mark.parametrize("between", [" ", ",", ", "])
def test_the_names_in_a_comment_need_not_be_parted_as_the_numbers_are(tmp_path, delimiter, between):
    header = between.join(["id", "score", *SERIES])
    np.savetxt(tmp_path / "a.txt", np.c_[KEYS, V[:, 0], V], delimiter=delimiter, header=header)
    assert read(tmp_path / "a.txt") == (IDS, V.tolist(), [{"score": x} for x in V[:, 0].tolist()])


@pytest.mark.parametrize("comment", ["40 16", "my embeddings", "Made in May, by me\nwith model 2"])
def test_a_comment_that_names_no_columns_is_a_title(tmp_path, comment):
    np.savetxt(tmp_path / "a.txt", V, header=comment)
    assert read(tmp_path / "a.txt") == ([], V.tolist(), [{}] * 40)


def test_a_comment_above_a_header_is_a_title_however_many_its_words(tmp_path):
    (tmp_path / "a.csv").write_text("# made by me\nid,x0,x1\na,0.5,1.5\n")
    assert read(tmp_path / "a.csv") == (["a"], [[0.5, 1.5]], [{}])


def test_a_comment_that_is_one_name_short_is_refused(tmp_path):
    np.savetxt(tmp_path / "a.csv", V, delimiter=",", header=",".join(SERIES[1:]))
    with pytest.raises(UserError, match="15 columns, but line 2 has 16"):
        read(tmp_path / "a.csv")


def test_an_id_that_lost_digits_as_a_float_is_refused(tmp_path):
    np.savetxt(tmp_path / "a.csv", [[2**60 + 1, 0.5, 1.5]], header="id x0 x1")
    with pytest.raises(UserError, match="an id is text or an integer"):
        read(tmp_path / "a.csv")


@pytest.mark.parametrize("name", ["embedding", None])
@pytest.mark.parametrize("index", [KEYS, NAMES])
def test_an_index_beside_one_column_gives_the_ids(tmp_path, index, name):
    pd.Series(V.tolist(), index, name=name).to_csv(tmp_path / "a.csv")
    assert read(tmp_path / "a.csv") == ([*map(str, index)], V.tolist(), [{}] * 40)


def test_an_index_that_partitioning_lost_is_not_replaced_by_row_numbers(tmp_path):
    frame = pd.DataFrame({"vector": list(V), "g": [1, 2] * 20}, pd.RangeIndex(1, 41, name="id"))
    frame.to_parquet(tmp_path, partition_cols=["g"])
    with pytest.raises(UserError, match=r"its index, 'id'.*reset_index"):
        read(tmp_path)
    assert len(read(tmp_path, id_column="")[1]) == 40


def test_numpys_values_within_a_cell_are_plain_values(tmp_path):
    cell = {"n": np.int64(1), "s": [np.str_("a")], "b": np.True_, "a": np.ones(1), "x": np.nan}
    pd.DataFrame({"vector": [[0.5]], "m": [cell]}).to_csv(tmp_path / "a.csv")
    assert read(tmp_path / "a.csv")[2] == [
        {"m": {"n": 1, "s": ["a"], "b": True, "a": [1], "x": None}}
    ]


def test_a_series_named_as_a_vector_outranks_another(tmp_path):
    pd.DataFrame(V).add_prefix("emb_").assign(pc1=0.5, pc2=1.5).to_parquet(tmp_path / "a.pq")
    assert read(tmp_path / "a.pq")[1:] == (V.tolist(), [{"pc1": 0.5, "pc2": 1.5}] * 40)


def test_a_column_of_the_json_type_is_decoded(tmp_path):
    parquet(path := tmp_path / "a.pq", v=[[0.5]] * 2, m=pa.array(['{"a": 1}', None], pa.json_()))
    assert read(path)[2] == [{"m": {"a": 1}}, {}]
    assert not any("as text" in note for note in notes_of(path))


def test_the_cache_of_a_mapped_data_set_is_no_part_of_it(tmp_path):
    for name in ("data-00000-of-00001.arrow", "cache-e9fd2484cc0ffe71.arrow"):
        pd.DataFrame({"vector": list(V)}).to_feather(tmp_path / name)
    assert read(tmp_path)[1] == V.tolist()


def test_hdf5_arrays_may_be_in_a_group_unless_pandas_made_it(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["data/embeddings"], file["data/ids"] = V, NAMES
    assert read(path)[:2] == (NAMES, V.tolist())
    with h5py.File(path, "a") as file:
        file["data"].attrs["pandas_type"] = "frame"
    with pytest.raises(UserError, match="to_parquet"):
        read(path)


@pytest.mark.parametrize("header", ["", "3 2\n"])
def test_the_first_word_may_have_spaces(tmp_path, header):
    (tmp_path / "a.txt").write_text(header + "new york 0.5 1.5\nof 1.5 0.5\nto 2.5 0.5\n")
    assert read(tmp_path / "a.txt")[0] == ["new york", "of", "to"]


@pytest.mark.parametrize(("mean", "spread"), [(0, 4), (0, 0.25), (-3, 1)])
@pytest.mark.parametrize("first", [True, False])
def test_unnamed_columns_with_another_mean_or_spread_do_not_join(tmp_path, mean, spread, first):
    random = np.random.default_rng(0)
    parts = random.normal(mean, spread, (200, 2)), random.normal(size=(200, 16))
    np.savetxt(tmp_path / "a.txt", np.hstack(parts if first else parts[::-1]))
    with pytest.raises(UserError, match="could be dimensions or payload"):
        read(tmp_path / "a.txt")


def test_principal_components_are_one_vector(tmp_path):
    np.savetxt(tmp_path / "a.txt", V * [6, *np.linspace(1.5, 1, 15)] / np.arange(1, 17) ** 0.2)
    assert np.shape(read(tmp_path / "a.txt")[1]) == (40, 16)


@pytest.mark.parametrize("ids", [KEYS, NAMES])
@pytest.mark.parametrize("name", [None, "doc"])
@pytest.mark.parametrize("saved", [{}, {"index": False}, {"index": False, "header": False}])
def test_the_only_column_of_a_side_file_gives_the_ids(tmp_path, matrix, ids, name, saved):
    pd.Series(ids, name=name).to_csv(tmp_path / "ids.csv", **saved)
    assert read(matrix, ids=tmp_path / "ids.csv")[0] == [*map(str, ids)]


def test_a_side_file_whose_index_or_column_could_be_the_ids_is_refused(tmp_path, matrix):
    pd.Series(NAMES, KEYS, name="doc").to_csv(path := tmp_path / "ids.csv")
    with pytest.raises(UserError, match="could be its index or 'doc'"):
        read(matrix, ids=path)
    assert read(matrix, ids=path, id_column="doc")[0] == NAMES
    assert read(matrix, ids=path, ignore=["doc"])[0] == IDS


def test_a_list_of_numbers_gives_integer_ids_and_numeric_labels(tmp_path, matrix):
    np.savetxt(path := tmp_path / "keys.txt", KEYS)
    assert read(matrix, ids=path, payloads=path)[::2] == (IDS, [{"label": key} for key in KEYS])


def test_labels_that_are_nearly_all_numbers_stay_text_with_a_remark(tmp_path, matrix):
    (path := tmp_path / "m.tsv").write_text("\n".join(["007", *IDS[1:]]))
    assert read(matrix, payloads=path)[2][1] == {"label": IDS[1]}
    assert "Kept the labels as text, since one is '007'." in notes_of(matrix, payloads=path)


def test_a_side_table_with_a_line_for_each_vector_has_no_header(tmp_path, matrix):
    frame = pd.DataFrame({"name": NAMES, "key": KEYS})
    frame.to_csv(tmp_path / "m.csv", index=False, header=False)
    assert read(matrix, payloads=tmp_path / "m.csv", id_column="1")[0] == NAMES


@pytest.mark.parametrize("names", ["a", "ab"])
def test_a_side_tables_empty_rows_keep_their_places(tmp_path, matrix, names):
    pd.DataFrame(dict.fromkeys(names, GAPS)).to_csv(tmp_path / "m.csv", index=False)
    expected = [dict.fromkeys(names, value) if value else {} for value in GAPS]
    assert read(matrix, payloads=tmp_path / "m.csv")[2] == expected
