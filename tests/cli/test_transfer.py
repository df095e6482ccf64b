import csv
import io
from base64 import b64decode

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from nearfold.cli.files import source
from nearfold.cli.files.source import Row, in_batches
from nearfold.cli.files.writing import write
from nearfold.client import Client, Collection, UnavailableError
from nearfold.client.inputs import JsonTexts
from tests.cli.files.reading import read

RAW = (np.random.default_rng(0).normal(size=(40, 3)) * [1, 1000, 0] + [0, 1e5, 7]).astype("f4")
SUFFIXES = [".parquet", ".jsonl", ".csv", ".tsv"]
AWKWARD_IDS = [
    "=1+1",
    "+1",
    "-1",
    "@a",
    "\t=1",
    "007",
    "1e5",
    "MAR1",
    "true",
    "'q",
    " a ",
    "a\r\nb",
]


def contents(collection):
    return [(item.id, item.vector.tolist(), item.payload) for item in collection.scroll()]


@pytest.fixture
def npy(tmp_path):
    def save(stem, vectors):
        np.save(tmp_path / stem, vectors)
        return tmp_path / f"{stem}.npy"

    return save


def test_a_second_file_without_ids_goes_beside_the_first(nearfold, nf, name, npy):
    assert nearfold("import", name, npy("a", RAW[:20]), "--json").json["created"]
    assert "from 'b.npy:0'" in nearfold("import", name, npy("b", RAW[20:])).out
    first, second = nf.collection(name).get([3, "b.npy:3"])
    assert np.array_equal([first.vector, second.vector], RAW[[3, 23]])
    for again in (npy("a", RAW[:20]), npy("b", RAW[:20] + 1)):
        assert "already holds" in nearfold("import", name, again).err
    assert nf.collection(name).count() == 40


@pytest.mark.parametrize(
    ("flags", "stored"),
    [
        ([], {"a": 1, "b": 2}),
        (["--existing", "skip"], {"a": 1, "b": 2, "c": 3}),
        (["--existing", "replace"], {"a": 1, "b": 4, "c": 3}),
        (["--id-prefix", "2/"], {"a": 1, "b": 2, "2/b": 4, "2/c": 3}),
    ],
)
def test_a_stored_id_is_replaced_only_on_request(nearfold, create, tmp_path, flags, stored):
    items = create(1)
    items.upsert(["a", "b"], [[1], [2]])
    (tmp_path / "more.csv").write_text("id,x\nc,3\nb,4\n")
    ran = nearfold("import", items.name, tmp_path / "more.csv", *flags)
    assert {item.id: item.vector[0] for item in items.scroll()} == stored
    assert (ran.status, "line 3 has the id 'b'" in ran.err) == ((0, False) if flags else (1, True))


def test_named_columns_are_matched_by_name_in_later_files(nearfold, nf, name, tmp_path):
    files = {"a": "id,w,h\na,1,2", "b": "H,n,id,W\n4,0,b,3", "c": "id,w,d\nc,5,6"}
    for stem, text in files.items():
        (tmp_path / f"{stem}.csv").write_text(text)
        ran = nearfold("import", name, tmp_path / f"{stem}.csv", "--metric", "l2")
    assert "the collection's are 'w', 'h'" in ran.err
    assert contents(nf.collection(name)) == [("a", [1, 2], {}), ("b", [3, 4], {"n": 0})]
    assert (
        nearfold("search", name, "--queries", tmp_path / "b.csv", "--json").json["hits"][0][
            "distance"
        ]
        == 0
    )


def test_a_bad_last_row_leaves_nothing_behind(nearfold, nf, name, npy, monkeypatch):
    monkeypatch.setattr(source, "BATCH_VALUES", 30)
    ran = nearfold("import", name, npy("a", [*RAW, [0, 0, 0]]))
    assert ran.status == 1
    assert "row 40 is all zeros" in ran.err
    assert "Nothing was written" in ran.err
    assert name not in nf.list_collections()


def test_an_import_that_is_cut_off_says_how_far_it_came_and_can_be_finished(
    nearfold, nf, name, npy, monkeypatch
):
    monkeypatch.setattr(source, "BATCH_VALUES", 30)
    upsert = Collection.upsert

    def failing(self, ids, *rest, **options):
        if "20" in ids:
            raise UnavailableError("gone")
        return upsert(self, ids, *rest, **options)

    with monkeypatch.context() as patched:
        patched.setattr(Collection, "upsert", failing)
        said = nearfold("import", name, npy("a", RAW)).err
    assert "The first 20 of 40 rows" in said
    assert "Nothing" not in said
    done = nearfold("import", name, npy("a", RAW), "--json", *said.split()[-2:]).json
    assert (done["skipped"], done["added"], done["count"]) == (20, 20, 40)


def just_before(monkeypatch, kind, method, rival):
    """Runs `rival` just before the method's next call."""
    original = getattr(kind, method)

    def overtaken(*arguments, **options):
        monkeypatch.setattr(kind, method, original)
        rival()
        return original(*arguments, **options)

    monkeypatch.setattr(kind, method, overtaken)


@pytest.mark.parametrize("existing", ["fail", "skip", "replace"])
@pytest.mark.parametrize("step", [(Client, "create_collection"), (Collection, "upsert")])
def test_two_imports_at_once_lose_nothing(nearfold, nf, name, npy, monkeypatch, step, existing):
    just_before(monkeypatch, *step, lambda: nearfold("import", name, npy("a", RAW[:15])))
    done = nearfold("import", name, npy("b", RAW[15:]), "--existing", existing, "--json").json
    assert (done["added"], done["count"]) == (25, 40)
    assert sorted(vector for _, vector, _ in contents(nf.collection(name))) == sorted(RAW.tolist())


def test_an_id_that_is_stored_after_the_check_is_not_replaced(nearfold, create, npy, monkeypatch):
    monkeypatch.setattr(source, "BATCH_VALUES", 30)
    items = create(3)
    just_before(monkeypatch, Collection, "upsert", lambda: items.upsert(25, [1, 2, 3]))
    ran = nearfold("import", items.name, npy("a", RAW))
    assert (ran.status, "The first 20 of 40 rows" in " ".join(ran.err.split())) == (1, True)
    assert (items.count(), items.get(25)[0].vector.tolist()) == (21, [1, 2, 3])


@pytest.mark.parametrize(
    "flags",
    [
        ["--metric", "dot"],
        ["--scale", "std"],
        ["--reduced-dim", 2],
        ["--text-field", "a"],
        ["--language", "german"],
        ["--model", "a"],
    ],
)
def test_a_setting_that_comes_too_late_is_refused(nearfold, create, npy, flags):
    assert "was not made with" in nearfold("import", create(3).name, npy("a", RAW), *flags).err


@pytest.mark.parametrize(("kind", "spread"), [("range", np.ptp), ("std", np.std)])
def test_scales_come_from_the_whole_file(nearfold, nf, name, npy, monkeypatch, kind, spread):
    monkeypatch.setattr(source, "BATCH_VALUES", 21)
    nearfold("import", name, npy("a", RAW), "--scale", kind)
    info = nf.collection(name).info()
    assert info.metric == "l2"
    assert info.scales == pytest.approx([*spread(RAW.astype(float), axis=0)[:2], 1])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_export_imports_as_the_same_collection(nearfold, nf, create, name, tmp_path, suffix):
    items = create(
        3,
        "dot",
        scales=[0.3, 1000, 7],
        columns=[*"abc"],
        reduced_dim=2,
        projection="free",
        m=9,
        text_fields=["n"],
        language="german",
        model="tiny",
    )
    payload = {"id": 1, "Vector": [2**63 - 1, None], "payload": {"": "=é\n"}, "n": "007"}
    items.upsert(AWKWARD_IDS, RAW[:12], [payload, {}, {"payload": {}}] * 4)
    assert nearfold("export", items.name, tmp_path / f"out{suffix}", "--json").json["count"] == 12
    assert nearfold("import", name, tmp_path / f"out{suffix}").status == 0
    copy = nf.collection(name)
    assert contents(copy) == contents(items)
    for setting in (
        "metric",
        "scales",
        "columns",
        "fixed_reduced_dim",
        "projection",
        "m",
        "text_fields",
        "language",
        "model",
    ):
        assert getattr(copy.info(), setting) == getattr(items.info(), setting)


@pytest.fixture(scope="module")
def info(create):
    return create(2).info()


_JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.text()
    | st.floats(-1e300, 1e300),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)
_VALUES = st.floats(width=32, allow_nan=False, allow_infinity=False)
_ITEMS = st.dictionaries(
    st.text(min_size=1),
    st.tuples(
        st.lists(_VALUES, min_size=2, max_size=2), st.dictionaries(st.text(), _JSON, max_size=2)
    ),
    min_size=1,
    max_size=4,
)


@settings(max_examples=15)
@given(_ITEMS)
@example({"a": ([float(np.float32(7.0385307e-26)), -0.0], {})})
def test_any_items_survive_every_export(tmp_path_factory, info, items):
    folder = tmp_path_factory.mktemp("export")
    rows = [Row("", key, np.float32(vector), payload) for key, (vector, payload) in items.items()]
    for suffix in SUFFIXES:
        write(folder / f"a{suffix}", info, in_batches(rows))
        assert read(folder / f"a{suffix}") == (
            [*items],
            *map(list, zip(*items.values(), strict=True)),
        )


def test_a_payload_that_was_sent_on_several_lines_is_exported_on_one(nearfold, create, tmp_path):
    items = create(1)
    items.upsert(["a"], [[1]], JsonTexts(['\t{\r\n "text": "a\\nb"\n}']))
    nearfold("export", items.name, tmp_path / "out.jsonl")
    assert read(tmp_path / "out.jsonl") == (["a"], [[1]], [{"text": "a\nb"}])


def test_a_spreadsheet_takes_no_exported_cell_for_a_formula_or_a_number(nearfold, create, tmp_path):
    items = create(1)
    items.upsert([*AWKWARD_IDS, "17", "img-9"], -np.ones((14, 1)), [{"text": "=A1"}] * 14)
    nearfold("export", items.name, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        _, *rows = csv.reader(file)
    assert {row[0] for row in rows} == {"17", "img-9", *(f"'{each}" for each in AWKWARD_IDS)}
    assert {(row[1], row[2]) for row in rows} == {("[-1.0]", '{"text":"=A1"}')}


def test_an_export_replaces_a_file_only_when_forced_and_whole(nearfold, create, tmp_path):
    items, file = create(1), tmp_path / "out.jsonl"
    items.upsert([1, 2], [[1], [2]], [{"n": 1}, {"n": 2}])
    file.write_text("mine")
    assert "--force" in nearfold("export", items.name, file).err
    assert nearfold("export", items.name, file, "--force", "--where", '{"$no": 1}').status == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    nearfold("export", items.name, file, "--force", "--where", '{"n": 2}')
    assert read(file)[0] == ["2"]


def test_a_folder_of_images_can_be_searched_by_an_image(nearfold, name, tmp_path):
    rng, folder = np.random.default_rng(0), tmp_path / "cloth"

    def weave(path, shape):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 255, shape, np.uint8)).resize((300, 200)).save(path)

    for label, shape in {"across": (60, 2), "down": (2, 90), "dots": (40, 60)}.items():
        for number in range(3):
            weave(folder / label / f"{number}.JPG", shape)
    (folder / "broken.png").write_text("no image")
    (folder / "._hidden.png").write_text("no image")
    weave(tmp_path / "query.png", (2, 90))

    done = nearfold("import", name, folder, "--json").json
    assert (done["count"], done["dim"], done["metric"]) == (9, 48, "l2")
    assert [note.split(":")[0] for note in done["notes"][1:]] == ["Skipped 'broken.png'"]
    query = "search", name, "--image", tmp_path / "query.png", "--k", 3
    payloads = [hit["payload"] for hit in nearfold(*query, "--json").json["hits"]]
    assert [payload["label"] for payload in payloads] == ["down"] * 3
    kind, data = payloads[0]["image"].split(",")
    assert kind == "data:image/webp;base64"
    assert Image.open(io.BytesIO(b64decode(data))).size == (128, 85)
    assert "data:" not in nearfold(*query).out


@pytest.mark.parametrize("suffix", [".npy", ".csv"])
def test_zero_vectors_are_counted_and_can_be_left_out(
    nearfold, nf, name, tmp_path, monkeypatch, suffix
):
    monkeypatch.setattr(source, "BATCH_VALUES", 6)
    vectors = np.array([[0, 0], [1.5, 2.5], [0, 0], [0, 0], [0, 0], [0, 0], [3.5, 4.5]])
    np.save(tmp_path / "a.npy", vectors)
    np.savetxt(tmp_path / "a.csv", vectors, delimiter=",")
    said = nearfold("import", name, tmp_path / f"a{suffix}").err
    assert "5 in all" in said
    assert "--skip-zeros" in said
    done = nearfold("import", name, tmp_path / f"a{suffix}", "--skip-zeros", "--json").json
    assert (done["zeros"], done["metric"]) == (5, "cosine")
    assert contents(nf.collection(name)) == [("1", [1.5, 2.5], {}), ("6", [3.5, 4.5], {})]


def test_parts_and_side_files_are_named_on_the_command_line(nearfold, nf, name, npy, tmp_path):
    (tmp_path / "ids.txt").write_text("a\nb\nc\n")
    parts = npy("a", RAW[:2]), npy("b", RAW[2:3])
    assert nearfold("import", name, *parts, "--ids", tmp_path / "ids.txt").status == 0
    assert contents(nf.collection(name)) == [*zip("abc", RAW.tolist(), [{}] * 3, strict=False)]


@pytest.fixture
def judged(create):
    items = create(3)
    items.upsert(range(40), RAW, [{"n": row} for row in range(40)])
    session = items.start_session(like=0)
    session.feedback(relevant=[1, 2, 5], irrelevant=[3])
    session.feedback(irrelevant=RAW[30:31] * 2)
    items.delete(5)
    return items, session


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_session_exports_its_marked_items(nearfold, judged, tmp_path, suffix):
    file = tmp_path / f"marks{suffix}"
    done = nearfold("export", "--session", judged[1].id, file, "--json").json
    assert (done["count"], done["left_out"]) == (4, 2)
    marks = ["example", "relevant", "relevant", "irrelevant"]
    assert read(file) == (
        [*"0123"],
        RAW[:4].tolist(),
        [{"n": row, "mark": mark} for row, mark in enumerate(marks)],
    )


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_session_exports_all_above_a_relevance(nearfold, judged, tmp_path, suffix):
    (items, session), file = judged, tmp_path / f"found{suffix}"
    ran = nearfold("export", items.name, file, "--session", session.id, "--min-relevance", 0)
    assert ran.status == 0, ran.err
    ids, _, payloads = read(file)
    found = dict(zip(ids, payloads, strict=True))
    expected = {hit.id: hit.relevance for hit in session.scroll(0)}
    assert {name: payload["relevance"] for name, payload in found.items()} == expected
    assert (found["1"]["mark"], "mark" in found["20"], "3" in found) == ("relevant", False, False)


def test_an_export_refuses_flags_that_do_not_go_together(nearfold, judged, create, tmp_path):
    (items, session), file = judged, tmp_path / "a.csv"
    for arguments, message in [
        ([items.name], "and then a file"),
        ([items.name, file, "--min-relevance", 0.5], "needs a --session"),
        ([file, "--session", session.id, "--where", "{}"], "keeps the filter"),
        ([create(3).name, file, "--session", session.id], "the session is on"),
    ]:
        assert message in nearfold("export", *arguments).err
    assert not file.exists()


def test_an_import_sets_up_the_search_by_words(nearfold, nf, name, tmp_path):
    file = tmp_path / "a.csv"
    file.write_text("""id;Title;meta;vector\na;Häuser;{'tags': ['rot']};[1]\nb;Baum;;[2]\n""")
    said = nearfold("import", name, file, "--text-field", "Title").err
    assert "no row has text in --text-field 'Title'; the first has 'title'" in said
    flags = "--text-field", "title", "--text-field", "meta.tags", "--language", "german"
    assert nearfold("import", name, file, *flags, "--model", "tiny").status == 0
    items = nf.collection(name)
    assert [items.search(text=text).ids for text in ("haus", "rot")] == [["a"], ["a"]]
    assert items.info().model == "tiny"


def test_another_models_export_is_refused_until_it_is_vouched_for(nearfold, create, tmp_path):
    old, new, file = create(1, model="v1"), create(1, model="v2"), tmp_path / "a.parquet"
    old.upsert("a", [1])
    nearfold("export", old.name, file)
    assert "are from 'v1'" in nearfold("import", new.name, file).err
    assert nearfold("import", new.name, file, "--model", "v2", "--json").json["added"] == 1
