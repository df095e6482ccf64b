"""The commands for words, pages, facets and updates."""

import json

import pandas as pd
import pytest

ROWS = [
    {"id": "a", "vector": [1, 0], "text": "chess engines", "year": 2020},
    {"id": "b", "vector": [0, 1], "text": "a chess clock [bold]", "year": 2024},
    {"id": "c", "vector": [1, 1], "text": "go boards", "year": 2020},
]


def written(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def ids(ran, key="hits"):
    return [each["id"] for each in ran.json[key]]


@pytest.fixture
def games(nearfold, nf, name):
    creation = "create", name, "--dim", 2, "--metric", "l2", "--text-field", "text", "--exist-ok"
    assert nearfold(*creation).status == 0
    nf.collection(name).upsert(["a", "b", "c"], [row["vector"] for row in ROWS], ROWS)
    assert nearfold(*creation, "--json").json["count"] == 3
    return name


def test_search_by_words_alone_and_with_a_vector(nearfold, games):
    found = nearfold("search", games, "--text", "Chess", "--json")
    assert ids(found) == ["a", "b"]
    assert found.json["hits"][0].keys() == {"id", "score", "payload"}
    assert "clock [bold]" in nearfold("search", games, "--text", "clocks").out
    both = "search", games, "--text", "chess", "--vector", "0,1", "--json"
    assert ids(nearfold(*both)) == ["b", "c", "a"]
    assert ids(nearfold(*both, "--offset", 1, "--k", 1)) == ["c"]
    assert ids(nearfold(*both, "--group-by", "year", "--group-size", 1, "--exclude", "b")) == ["c"]


def test_each_query_of_a_file_can_have_words_and_a_filter(nearfold, games, tmp_path):
    rows = [{"vector": [1, 1], "q": "chess", "only": {"year": year}} for year in (2024, 2019)]
    search = "search", games, "--queries", written(tmp_path / "q.jsonl", rows), "--json"
    lines = nearfold(*search, "--text-from", "q", "--where-from", "only").out.splitlines()
    assert [[hit["id"] for hit in json.loads(line)["hits"]] for line in lines] == [["b"], []]
    assert "has no field 'onyl'" in nearfold(*search, "--where-from", "onyl").err


@pytest.mark.parametrize("name", ["q.jsonl", "q.csv", "q.parquet"])
def test_the_queries_of_a_file_can_be_words_alone(nearfold, nf, games, tmp_path, name):
    rows, file = [{"id": 1, "q": "chess"}, {"id": 2, "q": "nothing like it"}], tmp_path / name
    written(tmp_path / "q.jsonl", rows)
    pd.DataFrame(rows).to_csv(tmp_path / "q.csv", index=False)
    pd.DataFrame(rows).to_parquet(tmp_path / "q.parquet")
    lines = nearfold("search", games, "--queries", file, "--text-from", "q", "--json").out
    answers = map(json.loads, lines.splitlines())
    found = {each["query"]: [hit["id"] for hit in each["hits"]] for each in answers}
    assert found == {"1": nf.collection(games).search(text="chess").ids, "2": []}
    assert len(found["1"]) == 2


def test_scroll_facets_and_fields(nearfold, games):
    scroll = "scroll", games, "--order-by=-year", "--limit", 2, "--json"
    assert ids(first := nearfold(*scroll), "items") == ["b", "a"]
    assert ids(nearfold(*scroll, f"--page-token={first.json['next_page_token']}"), "items") == ["c"]
    assert "For more, add --page-token=" in nearfold(*scroll[:-1]).out
    counted = nearfold("facets", games, "year", "--json").json["facets"]
    assert counted == [{"value": 2020, "count": 2}, {"value": 2024, "count": 1}]
    assert "2020" in nearfold("facets", games, "year").out
    assert "year 3 number" in " ".join(nearfold("fields", games).out.split())


def test_updates_settings_and_compaction(nearfold, nf, games, tmp_path):
    patched = nearfold("patch", games, '{"old": true}', "--where", '{"year": 2020}', "--json")
    assert patched.json["patched"] == 2
    assert nearfold("patch", games, "{}").status == 2
    file = written(tmp_path / "new.jsonl", [{"id": "a", "vector": [5, 5]}])
    assert nearfold("update-vectors", games, file).status == 0
    (item,) = nf.collection(games).get("a")
    assert (item.vector.tolist(), item.payload["old"]) == ([5, 5], True)
    assert (
        "has no ids" in nearfold("update-vectors", games, written(file, [{"vector": [1, 2]}])).err
    )
    assert nearfold("configure", games, "--model", "small-v2", "--language", "none").status == 0
    assert "'text', with no stems model small-v2" in " ".join(nearfold("info", games).out.split())
    assert (
        nearfold("configure", games, "--reset", "text-fields", "--json").json["text_fields"] == []
    )
    assert nearfold("configure", games, "--reset", "dim").status == 2
    assert nearfold("compact", games, "--json").json["deleted"] == 0
