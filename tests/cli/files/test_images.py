import numpy as np
import pytest
from PIL import Image

from nearfold.cli.files import gabor, images
from tests.cli.files.reading import read


def stripes(frequency, degrees):
    y, x = np.mgrid[: gabor.SIDE, : gabor.SIDE]
    along = x * np.cos(np.radians(degrees)) + y * np.sin(np.radians(degrees))
    return (128 + 100 * np.cos(2 * np.pi * frequency * along)).astype(np.float32)


@pytest.mark.parametrize(("scale", "orientation"), [(0, 0), (1, 2), (2, 3), (3, 5)])
def test_stripes_excite_the_filter_of_their_frequency_and_direction(scale, orientation):
    means = gabor.describe(stripes(0.4 / 2**scale, 30 * orientation))[::2].reshape(4, 6)
    assert np.unravel_index(means.argmax(), means.shape) == (scale, orientation)
    assert means.max() == pytest.approx(50, rel=0.2)  # Half the amplitude, less at the edges.


def test_brightness_does_not_change_a_texture():
    grey = stripes(0.1, 40)
    assert gabor.describe(grey + 20) == pytest.approx(gabor.describe(grey), abs=1e-3)


def test_an_image_is_described_as_it_is_seen(tmp_path):
    grey = np.where(stripes(0.1, 20) > 128, 255, 0).astype(np.uint8)
    Image.fromarray(grey).save(tmp_path / "plain.png")
    Image.fromarray(grey.astype(np.uint16) * 100 + 5000).save(tmp_path / "deep.png")
    Image.fromarray(np.dstack([0 * grey, 255 - grey])).save(tmp_path / "clear.png")
    exif = Image.Exif()
    exif[0x0112] = 6  # To be turned clockwise.
    Image.fromarray(np.rot90(grey)).save(tmp_path / "turned.png", exif=exif)
    described = [images.texture(images.load(path)) for path in tmp_path.iterdir()]
    assert np.ptp(described, axis=0).max() == 0


def test_accents_that_a_mac_decomposed_are_stored_as_they_are_typed(tmp_path):
    (folder := tmp_path / "cafe\u0301").mkdir()
    for name in ("a.png", "e\u0301.png"):
        Image.new("L", (8, 8)).save(folder / name)
    ids, _, payloads = read(tmp_path, ignore=["*/\xe9.png"])
    assert (ids, payloads[0]["label"]) == (["caf\xe9/a.png"], "caf\xe9")
