"""Searches the lines of a text file by meaning.

    pip install . huggingface-hub onnxruntime 'tokenizers>=1,<2'
    python examples/text_search.py add notes notes.txt
    python examples/text_search.py find notes "what did I plan for the garden?"

The model is all-MiniLM-L6-v2 (Apache 2.0), which the first run downloads from Hugging Face.
"""

from functools import cache
from pathlib import Path
from typing import Annotated

import numpy as np
import onnxruntime
import typer
from huggingface_hub import hf_hub_download
from tokenizers import CompiledTokenizer, Padding, Tokenizer, Truncation

from nearfold.client import Client

MODEL, DIM, MAX_TOKENS = "Xenova/all-MiniLM-L6-v2", 384, 256
BATCH = 64

app = typer.Typer(help=__doc__.splitlines()[0], add_completion=False)
Server = Annotated[str, typer.Option(envvar="NEARFOLD_SERVER")]


@cache
def model() -> tuple[CompiledTokenizer, onnxruntime.InferenceSession]:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    return tokenizer, onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))


def embed(texts: list[str]) -> np.ndarray:
    """The mean of each text's token vectors, without the padding."""
    tokenizer, network = model()
    encoded = tokenizer.encode_batch(texts, padding=Padding(), truncation=Truncation(MAX_TOKENS))
    ids = np.array([each.ids for each in encoded], np.int64)
    mask = np.array([each.attention_mask for each in encoded], np.int64)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    tokens = network.run(None, inputs)[0]
    return (tokens * mask[..., None]).sum(axis=1) / mask.sum(axis=1, keepdims=True)


@app.command()
def add(
    collection: str,
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    server: Server = "127.0.0.1:7450",
) -> None:
    """Store each line of a UTF-8 file under its full path and line number."""
    lines = enumerate(file.read_text("utf-8-sig").split("\n"), 1)
    texts = [(f"{file.resolve()}:{number}", line.strip()) for number, line in lines if line.strip()]
    with Client(server) as nf:
        if collection not in nf.list_collections():
            nf.create_collection(collection, DIM, "cosine")
        for start in range(0, len(texts), BATCH):
            ids, batch = zip(*texts[start : start + BATCH], strict=True)
            nf.collection(collection).upsert(ids, embed([*batch]), [{"text": t} for t in batch])
    print(f"Stored {len(texts)} lines.")


@app.command()
def find(collection: str, query: str, k: int = 5, server: Server = "127.0.0.1:7450") -> None:
    """Print the lines that are closest in meaning."""
    with Client(server) as nf:
        for hit in nf.collection(collection).search(embed([query])[0], k):
            print(f"{hit.distance:.3f}  {hit.payload['text']}")


if __name__ == "__main__":
    app()
