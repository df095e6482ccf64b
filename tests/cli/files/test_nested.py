import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nearfold.cli.output import UserError
from tests.cli.files.reading import jsonl, read

VECTOR = [0.5] * 8


@pytest.fixture(params=["a.jsonl", "a.parquet"])
def rows(request, tmp_path):
    def save_and_read(*objects, **options):
        jsonl(tmp_path / "a.jsonl", objects)
        pq.write_table(pa.Table.from_pylist([*objects]), tmp_path / "a.parquet")
        return read(tmp_path / request.param, **options)

    return save_and_read


def reply(name, inputs=1):
    data = [{"index": at, "embedding": VECTOR} for at in range(inputs)]
    return {"id": f"req_{name}", "custom_id": name, "response": {"body": {"data": data}}}


@pytest.mark.parametrize(
    "path", [None, "response.body.data.embedding", "response.body.data[0].embedding"]
)
def test_a_batch_from_openai_gives_the_callers_own_ids(rows, path):
    rest = {"id": "req_a", "response": {"body": {"data": [{"index": 0}]}}}
    assert rows(reply("a"), vector_columns=path) == (["a"], [VECTOR], [rest])


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (reply("b", 3), "(line 2|row 1) has 3 objects in 'data'"),
        (reply("b") | {"response": None}, "(line 2|row 1) has (no 'response|0 objects)"),
    ],
)
def test_a_request_with_several_inputs_or_none_is_refused(rows, second, message):
    with pytest.raises(UserError, match=message):
        rows(reply("a"), second)


@pytest.mark.parametrize(
    ("row", "options", "ids", "payload"),
    [
        ({"doc": {"id": 7, "vector": VECTOR}, "n": 1.5}, {}, ["7"], {"n": 1.5}),
        ({"id": 1, "doc": {"id": 7, "vector": VECTOR}}, {}, ["1"], {"doc": {"id": 7}}),
        ({"embedding": {"values": VECTOR}}, {}, [], {}),
        ({"features": {"type": 1, "values": VECTOR}}, {}, [], {"features": {"type": 1}}),
        ({"vector": VECTOR, "m": {"k": "a", "n": 1}}, {"id_column": "m.k"}, ["a"], {"m": {"n": 1}}),
        ({"a": {"b": VECTOR, "c": [1]}}, {"vector_columns": "a.b"}, [], {"a": {"c": [1]}}),
        ({"vector": VECTOR, "old": {"vector": [1.5]}}, {}, [], {"old": {"vector": [1.5]}}),
        ({"clip": str(VECTOR), "price": 1.5}, {}, [], {"price": 1.5}),
    ],
)
def test_a_nested_vector_or_id_is_taken_out_of_the_payload(rows, row, options, ids, payload):
    assert rows(row, **options) == (ids, [VECTOR], [payload])
