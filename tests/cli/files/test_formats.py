import json
from datetime import date

import h5py
import ml_dtypes
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import save_file

from nearfold.cli.files import formats, source
from nearfold.cli.files.source import ReadOptions
from nearfold.cli.output import UserError
from tests.cli.files.reading import jsonl, parquet, read

VECTORS = np.arange(21, dtype=np.float32).reshape(7, 3)
IDS = [f"00{row}" for row in range(7)]


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(source, "BATCH_VALUES", 9)


def texmex(vectors):
    return b"".join(np.int32(len(row)).tobytes() + row.tobytes() for row in vectors)


def hdf5(path, distance="angular"):
    with h5py.File(path, "w") as file:
        file["train"], file["test"], file.attrs["distance"] = VECTORS, VECTORS[:2], distance


def ipc(path, new):
    table = pa.table({"embedding": VECTORS.tolist()})
    with new(str(path), table.schema) as writer:
        writer.write_table(table)


def compressed(path, text):
    with pa.output_stream(path) as stream:
        stream.write(text.encode())


def printed(path, form):
    path.write_text("embedding\n" + "".join(f'"{form(row)}"\n' for row in VECTORS))


def tensors(shape):
    kind = pa.fixed_shape_tensor(pa.float32(), shape)
    storage = pa.FixedSizeListArray.from_arrays(VECTORS.ravel(), 3)
    return pa.ExtensionArray.from_storage(kind, storage)


LINES = "".join(f"{row}\n" for row in VECTORS.tolist())
ROWS = [{"embedding": row} for row in VECTORS.tolist()]
PLAIN = {
    "a.npy": lambda path: np.save(path, VECTORS),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(VECTORS.astype(">f8"))),
    "a.npz": lambda path: np.savez_compressed(path, VECTORS.astype(np.float16)),
    "a.fvecs": lambda path: path.write_bytes(texmex(VECTORS)),
    "a.BVECS": lambda path: path.write_bytes(texmex(VECTORS.astype(np.uint8))),
    "a.hdf5": hdf5,
    "lists.parquet": lambda path: parquet(path, emb=VECTORS.tolist(), __index_level_0__=range(7)),
    "wide.parquet": lambda path: parquet(path, **{f"d{at}": VECTORS[:, at] for at in (2, 0, 1)}),
    "lists.jsonl": lambda path: jsonl(path, VECTORS.tolist()),
    "wide.jsonl": lambda path: jsonl(
        path, [{"x": x, "y": y, "z": z} for x, y, z in VECTORS.tolist()]
    ),
    "a.tsv": lambda path: np.savetxt(path, VECTORS, delimiter="\t"),
    "savetxt.txt": lambda path: np.savetxt(path, VECTORS),
    "header.txt": lambda path: np.savetxt(path, VECTORS, header="x0 x1 x2"),
    "commas.txt": lambda path: np.savetxt(path, VECTORS, delimiter=", "),
    "file.arrow": lambda path: ipc(path, pa.ipc.new_file),
    "stream.arrow": lambda path: ipc(path, pa.ipc.new_stream),
    "tensor.parquet": lambda path: parquet(path, embedding=tensors([3])),
    "row.parquet": lambda path: parquet(path, embedding=tensors([1, 3])),
    "rows.parquet": lambda path: parquet(path, embedding=VECTORS[:, None].tolist()),
    "text.parquet": lambda path: parquet(path, embedding=[*map(str, VECTORS)]),
    "a.parquet.gzip": lambda path: parquet(path, embedding=VECTORS.tolist()),
    "text.jsonl": lambda path: jsonl(path, [{"embedding": str(row)} for row in VECTORS]),
    "rows.jsonl": lambda path: jsonl(path, [{"embedding": [row]} for row in VECTORS.tolist()]),
    "a.jsonl.gz": lambda path: compressed(path, LINES),
    "a.json.zst": lambda path: compressed(path, LINES),
    "array.json": lambda path: path.write_text(json.dumps(ROWS)),
    "indented.json": lambda path: path.write_text(json.dumps(ROWS, indent=2), "utf-8-sig"),
    "array.jsonl": lambda path: path.write_text(json.dumps(ROWS, indent=2)),
    "matrix.json": lambda path: path.write_text(json.dumps(VECTORS.tolist())),
    "reply.json": lambda path: path.write_text(json.dumps({"object": "list", "data": ROWS})),
    "scalars.csv": lambda path: printed(path, list),
    "arrays.csv": lambda path: printed(path, repr),
    "torch.csv": lambda path: printed(path, lambda row: f"tensor({row.tolist()}, device='cpu')"),
    "torch-scalars.csv": lambda path: printed(
        path, lambda row: f"[{', '.join(f'tensor({x}, grad_fn=<Unbind>)' for x in row)}]"
    ),
    "a.safetensors": lambda path: save_file({"weight": VECTORS}, path),
    "bfloat.safetensors": lambda path: save_file({"e": VECTORS.astype(ml_dtypes.bfloat16)}, path),
}


@pytest.mark.parametrize("name", PLAIN)
def test_every_format_gives_the_same_vectors_a_batch_at_a_time(tmp_path, name):
    PLAIN[name](tmp_path / name)
    assert read(tmp_path / name) == ([], VECTORS.tolist(), [{}] * 7)
    with formats.opened(tmp_path / name, ReadOptions()) as opened:
        assert [len(batch.vectors) for batch in opened.batches()] == [3, 3, 1]


def test_an_npz_gives_ids_named_labels_and_other_fields(tmp_path):
    arrays = {"labels": np.arange(7) % 2, "label_names": ["cat", "dog"], "year": range(2000, 2007)}
    np.savez(tmp_path / "a.npz", vectors=VECTORS, ids=np.array(IDS, "S"), **arrays)
    ids, _, payloads = read(tmp_path / "a.npz")
    assert (ids, payloads[5]) == (IDS, {"label": "dog", "year": 2005})


def test_parquet_payloads_keep_their_types(tmp_path):
    fields = {"big": 2**63 - 1, "tags": ["a"], "more": {"n": 1.5}}
    columns = {name: [value] for name, value in fields.items()}
    parquet(tmp_path / "a.parquet", ID=[7], v=[[1.0]], day=[date(2020, 1, 2)], no=[None], **columns)
    assert read(tmp_path / "a.parquet") == (["7"], [[1]], [fields | {"day": "2020-01-02"}])


def test_json_lines_keep_fields_that_first_come_late(tmp_path):
    rows = [{"id": row, "vector": [1], "box": [1, 2]} for row in range(300)]
    jsonl(tmp_path / "a.jsonl", [*rows, {"id": "007", "vector": [2], "late": float("nan")}])
    ids, _, payloads = read(tmp_path / "a.jsonl")
    assert (ids[-2:], payloads[-2:]) == (["299", "007"], [{"box": [1, 2]}, {"late": None}])


def test_hdf5_names_its_metric(tmp_path):
    hdf5(tmp_path / "a.h5", "euclidean")
    with formats.opened(tmp_path / "a.h5", ReadOptions()) as opened:
        assert opened.settings == {"metric": "l2"}


@pytest.mark.parametrize(
    ("name", "save", "message"),
    [
        ("a.npy", lambda path: np.save(path, np.array([{}])), "Pickled objects are never loaded"),
        ("a.npy", lambda path: np.save(path, np.ones((2, 2, 2))), r"shape \(2, 2, 2\)"),
        ("a.npy", lambda path: np.save(path, VECTORS * 1j), "complex"),
        ("a.npy", lambda path: np.save(path, np.where(VECTORS == 16, np.inf, 1)), "row 5 has inf"),
        ("a.npz", lambda path: np.savez(path, a=VECTORS, b=VECTORS), "--vector-columns"),
        ("a.npz", lambda path: np.savez(path, vectors=VECTORS, ids=[1]), "there are 7 vectors"),
        ("a.npz", lambda path: np.savez(path, vectors=VECTORS, ids=np.ones(7)), "the id 1.0"),
        ("a.fvecs", lambda path: path.write_bytes(texmex(VECTORS)[:-2]), "cut short"),
        (
            "a.fvecs",
            lambda path: path.write_bytes(texmex(np.split(VECTORS[:2].ravel()[:6], [2, 3]))),
            "row 1",
        ),
        ("a.h5", lambda path: hdf5(path, "jaccard"), "'jaccard'"),
        ("a.parquet", lambda path: parquet(path, v=[[1.0], None]), "row 1 has a vector of 0"),
        ("a.parquet", lambda path: parquet(path, v=[[1], [None]]), "row 1 has nan"),
        ("a.parquet", lambda path: parquet(path, v=[[1]], raw=[b"x"]), "--ignore 'raw'"),
        ("a.jsonl", lambda path: jsonl(path, [[1, 2], [1, True]]), "line 2 has true"),
        (
            "a.jsonl",
            lambda path: jsonl(path, [{"id": 1, "v": [1]}, {"v": [1]}]),
            "line 2 has no id",
        ),
        ("a.jsonl", lambda path: path.write_text("[1]\n\n[2\n"), "line 3 is not one whole JSON"),
        (
            "a.jsonl",
            lambda path: jsonl(path, [{"id": row % 10, "v": [1]} for row in range(12)]),
            "line 11 repeats the id '0' of line 1",
        ),
        ("a.jsonl", lambda path: jsonl(path, [[1, 2], [1, [2, 3]]]), r"line 2 has \[2, 3\]"),
        ("a.json", lambda path: path.write_text('[\n{"v": [1]},\n]'), "at line [23], column"),
        (
            "a.json",
            lambda path: path.write_text('{"ids": ["a"], "embeddings": [[1], [2]]}'),
            "an object of arrays; save an array",
        ),
        ("a.parquet", lambda path: parquet(path, embedding=["[1]", None]), "row 1 has ''"),
        (
            "a.parquet",
            lambda path: parquet(
                path, embedding=pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((3, 2, 2)))
            ),
            "does not hold lists",
        ),
        ("a.json", lambda path: path.write_text('{"id": {"0": 1}, "v": {"0": [1]}}'), "orient="),
        ("a.xlsx", lambda path: path.write_text("x"), "--format"),
        ("a.csv", lambda path: None, "No such file"),
    ],
)
def test_a_bad_file_is_refused_with_the_place_and_the_cause(tmp_path, name, save, message):
    save(tmp_path / name)
    with pytest.raises(UserError, match=f"{name}: .*{message}"):
        read(tmp_path / name)


@pytest.mark.parametrize(
    "name",
    [
        "a.npy",
        "a.npz",
        "a.hdf5",
        "lists.parquet",
        "file.arrow",
        "stream.arrow",
        "a.jsonl.gz",
        "a.json.zst",
        "array.json",
        "a.safetensors",
    ],
)
def test_a_file_that_is_cut_short_is_refused(tmp_path, name):
    PLAIN[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(UserError, match=name):
        read(path)


def test_a_missing_library_is_named_by_its_extra(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "find_spec", lambda _: None)
    with pytest.raises(UserError, match=r'pip install "nearfold\[images\]"'):
        read(tmp_path)


@pytest.mark.parametrize("narrow", [np.float32, np.float16])
def test_narrow_floats_in_a_payload_are_read_as_they_print(tmp_path, narrow):
    score, kind = narrow(0.7), pa.from_numpy_dtype(narrow)
    arrays = {
        "vectors": VECTORS[:2],
        "score": np.array([score, np.nan], narrow),
        "record": np.array([(score, [score] * 2)] * 2, [("a", narrow), ("b", narrow, 2)]),
    }
    np.savez(tmp_path / "a.npz", **arrays)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(arrays)
    for name in ("a.npz", "a.h5"):
        assert read(tmp_path / name)[2] == [
            {"score": each, "record": [0.7, [0.7, 0.7]]} for each in (0.7, None)
        ]

    box = pa.struct({"wide": pa.float64(), "sides": pa.large_list(kind)})
    parquet(
        tmp_path / "a.parquet",
        vector=VECTORS[:2].tolist(),
        score=pa.array([score, None], kind),
        box=pa.array([{"wide": float(score), "sides": [score, None]}, None], box),
        named=pa.array([[("k", score)], None], pa.map_(pa.string(), kind)),
    )
    assert read(tmp_path / "a.parquet")[2] == [
        {"score": 0.7, "box": {"wide": float(score), "sides": [0.7, None]}, "named": {"k": 0.7}},
        {},
    ]


def data_frame(path, index, **columns):
    """Saves a table as pandas does. `index` names a column, or describes a range."""
    noted = json.dumps({"index_columns": [index], "columns": []})
    table = pa.table(columns).replace_schema_metadata({"pandas": noted})
    pq.write_table(table, path, row_group_size=4)


def span(name, start, stop, step=1):
    return {"kind": "range", "name": name, "start": start, "stop": stop, "step": step}


@pytest.mark.parametrize(
    ("index", "columns", "ids"),
    [
        (span("id", 1, 8), {}, range(1, 8)),
        (span(None, 0, 14, 2), {}, range(0, 14, 2)),
        (span(None, 0, 7), {}, []),
        (span(None, 5, 500), {}, []),
        (span(None, 1, 8), {"id": IDS}, IDS),
        ("sku", {"sku": range(7, 0, -1)}, range(7, 0, -1)),
        ("__index_level_0__", {"__index_level_0__": [*range(6), 9]}, [*range(6), 9]),
    ],
)
def test_the_index_of_a_data_frame_gives_the_ids(tmp_path, index, columns, ids):
    data_frame(tmp_path / "a.parquet", index, **dict(zip("abc", VECTORS.T, strict=True)), **columns)
    assert read(tmp_path / "a.parquet") == ([*map(str, ids)], VECTORS.tolist(), [{}] * 7)


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
@pytest.mark.parametrize(
    "row",
    [
        {"box": [0.5, 1.5, 2.5, 3.5], "response": {"data": [{"output": [0.5] * 8}]}},
        {"price": 1.5, "weight": 2.5, "clip": " ".join(["0.5"] * 8)},
        {"width": 1.5, "weight": 2.5, "frames": [[0.5] * 8] * 2},
        {"width": 1.5, "weight": 2.5, "vector": {"indices": [*range(8)], "values": [0.5] * 8}},
        {"vectors": {"text": [0.5] * 8, "image": [0.5] * 8}},
        {"width": 1.5, "weight": 2.5, "text_embedding": None},
        {"features": [1, 2], "x0": 0.5, "x1": 1.5, "x2": 2.5},
    ],
)
def test_no_other_field_stands_in_for_a_vector_that_is_not_read(tmp_path, name, row):
    jsonl(tmp_path / "a.jsonl", [row])
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "a.parquet")
    with pytest.raises(UserError, match="--vector-columns"):
        read(tmp_path / name)


@pytest.mark.parametrize("late", [{"id": 1}, {"embedding": [0.5]}])
def test_an_id_or_a_vector_that_first_comes_late_is_not_taken_for_payload(tmp_path, late):
    jsonl(tmp_path / "a.jsonl", [{"w": 0.5, "h": 1.5}] * 200 + [{"w": 0.5, "h": 1.5} | late])
    with pytest.raises(UserError, match="missing from the first 200 rows"):
        read(tmp_path / "a.jsonl")


def test_maps_become_objects_at_any_depth_and_numbers_in_text_get_a_remark(tmp_path):
    maps = pa.array([[[(7, "a")], []]], pa.list_(pa.map_(pa.int8(), pa.string())))
    parquet(path := tmp_path / "a.parquet", vector=[[1.0]], maps=maps, year=["2020"])
    assert read(path)[2] == [{"maps": [{"7": "a"}, {}], "year": "2020"}]
    with formats.opened(path, ReadOptions()) as opened:
        assert opened.notes[-1].startswith("Kept 'year' as text")


def test_the_first_of_several_bad_lines_is_named(tmp_path):
    (tmp_path / "a.jsonl").write_text("[1, 2]\n" * 201 + '[1, "2"]\n[1\n')
    with pytest.raises(UserError, match='line 202 has "2"'):
        read(tmp_path / "a.jsonl")


def test_a_date_index_and_a_map_with_a_repeated_key_stay_whole_in_the_payload(tmp_path):
    tags = pa.array([[("a", 1), ("a", 2)]], pa.map_(pa.string(), pa.int64()))
    table = pa.table({"vector": [[0.5, 1.5]], "tags": tags, "day": [date(2024, 3, 1)]})
    metadata = {"pandas": json.dumps({"index_columns": ["day"]})}
    pq.write_table(table.replace_schema_metadata(metadata), tmp_path / "a.parquet")
    ids, _, payloads = read(tmp_path / "a.parquet")
    assert (ids, payloads) == ([], [{"tags": [["a", 1], ["a", 2]], "day": "2024-03-01"}])


def test_nanoseconds_are_cut_to_microseconds_at_any_depth(tmp_path):
    time, nanoseconds = pa.timestamp("ns"), 1_000_001_999
    kind = pa.struct({"at": time, "all": pa.list_(time), "by": pa.map_(pa.string(), time)})
    value = {"at": nanoseconds, "all": [nanoseconds], "by": [("k", nanoseconds)]}
    parquet(tmp_path / "a.parquet", vector=[[1.0]], seen=pa.array([value], kind))
    text = "1970-01-01T00:00:01.000001"
    assert read(tmp_path / "a.parquet")[2] == [
        {"seen": {"at": text, "all": [text], "by": {"k": text}}}
    ]


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "a.csv"])
@pytest.mark.parametrize("said", [True, "yes", 1])
@pytest.mark.parametrize("vector", [{"text_embedding": [0.5, 1.5]}, {"x0": 0.5, "x1": 1.5}])
def test_a_column_that_only_speaks_of_the_vector_is_payload(tmp_path, name, said, vector):
    row = {"has_embedding": said} | vector
    jsonl(tmp_path / "a.jsonl", [row])
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "a.parquet")
    (tmp_path / "a.csv").write_text(";".join(row) + "\n" + ";".join(map(str, row.values())))
    assert read(tmp_path / name) == ([], [[0.5, 1.5]], [{"has_embedding": said}])


def test_json_is_read_as_python_reads_it(tmp_path):
    line = '{"vector": [1], "a": 1, "a\\u0000b": 2, "n": 1, "n": 2, "big": 100000000000000000000}'
    for part in (line, line.replace(', "big": 1' + "0" * 20, "")):
        (tmp_path / "a.jsonl").write_text(part)
        assert read(tmp_path / "a.jsonl")[2][0] | {"vector": [1]} == json.loads(part)
    (tmp_path / "a.json").write_text(json.dumps([{"vector": [1], "n": float("nan")}]))
    assert read(tmp_path / "a.json")[2] == [{"n": None}]
