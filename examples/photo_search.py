"""Searches a folder of photos by what they show.

    pip install '.[images]' timm
    python examples/photo_search.py add pictures ~/Pictures
    python examples/photo_search.py find pictures cat.jpg

The model is timm's ResNet-18 (Apache 2.0), which the first run downloads from Hugging Face. Each
item gets a thumbnail, so the console shows the collection as pictures.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated

import numpy as np
import timm
import torch
import typer
from PIL import Image

from nearfold.cli.files import images
from nearfold.cli.output import UserError
from nearfold.client import Client

MODEL, DIM = "hf_hub:timm/resnet18.a1_in1k", 512

app = typer.Typer(help=__doc__.splitlines()[0], add_completion=False)
Server = Annotated[str, typer.Option(envvar="NEARFOLD_SERVER")]


@cache
def model() -> tuple[Callable[[Image.Image], torch.Tensor], torch.nn.Module]:
    network = timm.create_model(MODEL, pretrained=True, num_classes=0).eval()
    return timm.data.create_transform(**timm.data.resolve_model_data_config(network)), network


def embed(picture: Image.Image) -> np.ndarray:
    prepare, network = model()
    with torch.inference_mode():
        return network(prepare(picture)[None])[0].numpy()


@app.command()
def add(
    collection: str,
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False)],
    server: Server = "127.0.0.1:7450",
) -> None:
    """Store each photo under its full path, with its subfolder as its label."""
    with Client(server) as nf:
        if collection not in nf.list_collections():
            nf.create_collection(collection, DIM, "cosine")
        photos = nf.collection(collection)
        with typer.progressbar(images.find(folder)) as names:
            for name in names:
                path = folder.resolve() / name
                try:
                    picture = images.load(path)
                except UserError as error:
                    typer.echo(f"Skipped {name}: {error}", err=True)
                else:
                    photos.upsert(str(path), embed(picture), images.payload(name, picture))
        print(f'"{collection}" holds {photos.count()} photos.')


@app.command()
def find(
    collection: str,
    photo: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    k: int = 5,
    server: Server = "127.0.0.1:7450",
) -> None:
    """Print the stored photos that are most like this one."""
    with Client(server) as nf:
        for hit in nf.collection(collection).search(embed(images.load(photo)), k):
            print(f"{hit.distance:.3f}  {hit.id}")


if __name__ == "__main__":
    app()
