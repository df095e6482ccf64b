import json

import numpy as np
import pytest

from nearfold.cli.output import UserError
from nearfold.cli.topics import Queries, read_queries, read_topics

QUERIES = Queries(["q1", "q2", "q3"], None, ["one", "two", "three"])


@pytest.fixture
def saved(tmp_path):
    def save(text, name="file", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "q1 0 é 1\nq1  0  b 2\nq2 0 b 0\nq2 Q0 c -1\n\nq3 0 c 1\n",
        "query-id\tcorpus-id\tscore\r\nq1\té\t1\r\nq1\tb\t1\r\nq3\tc\t0.5",
        "query;item;grade;\nq1;é;1;\n;;;\nq1;b;2;\nq3;c;1;\n;;;\n",
        'query,item\rq1,é\rq1, b\r"q3","c"\r',
    ],
)
def test_judgements_are_read_as_people_save_them(saved, text, encoding):
    topics = read_topics(saved(text, encoding=encoding), QUERIES)
    assert [(each.text, each.relevant) for each in topics] == [
        ("one", {"é", "b"}),
        ("three", {"c"}),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("q4 a", 'line 1 .* judges query "q4"; the queries are "q1" to "q3"'),
        ("q1 a\n\nother a", "line 3 .* judges query"),
        ("q1 a yes", 'the grade "yes"'),
        ("q1 a nan", 'the grade "nan"'),
        ("q1,a,1\nq1,b,", "line 2 .* has 2 columns"),
        ("q1,,1", "has 2 columns"),
        ("q1", "has 1 columns"),
        ("q1 a 0", "judges no item relevant"),
    ],
)
def test_bad_judgements_are_refused_by_line(saved, text, message):
    with pytest.raises(UserError, match=message):
        read_topics(saved(text), QUERIES)


def test_a_query_has_its_own_id_or_its_row(saved, tmp_path):
    rows = [{"id": 7, "vector": [1, 2]}, {"_id": "b", "vector": [3, 4]}]
    rows.append({"vector": [5, 6.5], "text": "c"})
    queries = read_queries(saved("\n".join(map(json.dumps, rows)), "q.jsonl"))
    assert (queries.ids, queries.texts) == (["7", "b", "2"], [None, None, "c"])
    assert queries.vectors.tolist() == [row["vector"] for row in rows]
    np.save(tmp_path / "q.npy", queries.vectors)
    assert read_queries(tmp_path / "q.npy").ids == ["0", "1", "2"]


@pytest.mark.parametrize(("key", "field"), [("qid", "embedding"), ("query_id", "text_emb")])
def test_the_id_and_the_vector_may_have_other_usual_names(saved, key, field):
    row = {key: 1, "text": "a", "has_embedding": True, field: [1, 2]}
    queries = read_queries(saved(json.dumps(row), "q.jsonl"))
    assert (queries.ids, queries.vectors.tolist()) == (["1"], [[1, 2]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no queries"),
        ("[1]", "not a JSON object"),
        ("{", "cannot read line 1"),
        ('{"id": 1}', 'needs a "vector"'),
        ('{"vector": ["a"]}', "cannot read line 1"),
        ('{"text": "a", "embedding": "AACAPw=="}', "not numbers"),
        ('{"a_emb": [1], "b_emb": [2]}', "could be any of 'a_emb', 'b_emb'"),
        ('{"vector": [1]}\n{"text": "a"}', "line 2 .* has 0 values; the first has 1"),
        ('{"id": 1, "text": "a"}\n{"text": "a"}', 'repeats the id "1"'),
    ],
)
def test_bad_queries_are_refused_by_line(saved, text, message):
    with pytest.raises(UserError, match=message):
        read_queries(saved(text, "q.jsonl"))
