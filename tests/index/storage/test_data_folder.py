import pytest

from nearfold.index.errors import DamagedError, NotReadyError
from tests.index.stores import files, started


def test_a_folder_has_one_server_at_a_time(tmp_path):
    with started(tmp_path), pytest.raises(NotReadyError, match="another Nearfold server"):
        started(tmp_path).__enter__()
    with started(tmp_path) as database:
        assert database.collections() == []


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("3\n", NotReadyError, "has storage format 3, .* up to format 2; upgrade"),
        ("", DamagedError, r"nearfold\.format is damaged"),
    ],
)
def test_an_unknown_format_is_refused_before_anything_is_made(tmp_path, text, error, message):
    (tmp_path / "nearfold.format").write_text(text)
    with pytest.raises(error, match=message):
        started(tmp_path).__enter__()
    assert files(tmp_path) == ["nearfold.format", "nearfold.lock"]
