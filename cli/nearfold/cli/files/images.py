"""A folder of images, each described by its texture."""

import base64
import io
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from nearfold.cli.files import gabor
from nearfold.cli.files.source import ReadOptions, Row, Source, composed, in_batches
from nearfold.cli.output import UserError

_FORMATS = {"AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP"}
_THUMBNAIL = (128, 128)
_DECODED = (512, 512)  # A JPEG is decoded at no more than twice this, which is far quicker.
_BATCH = 32  # Small, so that the progress bar moves.


def read(folder: Path, _suffix: str, options: ReadOptions, _cleanup: ExitStack) -> Source:
    names = [name for name in find(folder) if not options.ignores(name)]
    if not names:
        raise UserError(f"it holds no images ({', '.join(sorted(_FORMATS))})")
    notes = [f"Vector: the Gabor texture descriptor, of {gabor.DIM} values"]

    def rows() -> Iterator[Row]:
        for name in names:
            try:
                picture = load(folder / name)
            except UserError as error:
                notes.append(f"Skipped {name!r}: {error}")
            else:
                yield Row(repr(name), composed(name), texture(picture), payload(name, picture))

    return Source(
        batches=lambda: in_batches(rows(), _BATCH),
        count=len(names),
        notes=notes,
        scale="std",
        costly=True,
    )


def find(folder: Path) -> list[str]:
    """The images' paths within the folder, at any depth, without hidden ones."""
    suffixes = {
        suffix for suffix, kind in Image.registered_extensions().items() if kind in _FORMATS
    }
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted(
        path.as_posix()
        for path in paths
        if path.suffix.lower() in suffixes and not any(part[0] == "." for part in path.parts)
    )


def load(path: Path) -> Image.Image:
    """An image as it is seen: upright, in 8-bit RGB, and on white where it is transparent."""
    try:
        with Image.open(path, formats=sorted(_FORMATS & _readable())) as file:
            file.draft(None, _DECODED)
            picture = ImageOps.exif_transpose(file)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"cannot read it as an image: {error}") from None
    if picture.mode.startswith(("I", "F")):  # Pillow would clip these at 255.
        deep = np.nan_to_num(np.asarray(picture, np.float64))
        picture = Image.fromarray(
            (255 * (deep - deep.min()) / (np.ptp(deep) or 1)).astype(np.uint8)
        )
    white = Image.new("RGBA", picture.size, "white")
    return Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB")


def texture(picture: Image.Image) -> NDArray[np.float32]:
    """The descriptor of the largest square in the middle."""
    square = ImageOps.fit(picture.convert("L"), (gabor.SIDE, gabor.SIDE))
    return gabor.describe(np.asarray(square, np.float32))


def payload(name: str, picture: Image.Image) -> dict[str, str]:
    """A thumbnail, and the subfolder as the label."""
    small, encoded = picture.copy(), io.BytesIO()
    small.thumbnail(_THUMBNAIL)
    small.save(encoded, "WEBP", quality=70)
    image = f"data:image/webp;base64,{base64.b64encode(encoded.getvalue()).decode()}"
    label = composed(name).rpartition("/")[0]
    return {"label": label, "image": image} if label else {"image": image}


def _readable() -> set[str]:
    """The formats that this build of Pillow can read."""
    return set(Image.registered_extensions().values())
