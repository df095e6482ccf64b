"""`nearfold demo`: the whole job on an embedded server."""

import signal
import tempfile
import threading
import zipfile
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from nearfold.cli.options import option
from nearfold.cli.output import UserError, console, print_fidelity, print_table
from nearfold.cli.simulation import (
    ORDINARY,
    PAGE,
    Mean,
    draw_needs,
    play,
    with_feedback,
    without_feedback,
)
from nearfold.client import Client, Info

_DIGITS = Path(__file__).parent / "data" / "digits.npz"
_QUERIES, _SESSIONS = 200, 60
_CANDIDATES = 40
_COMPARED_ROWS = 20_000  # Bounds the time that two more builds take.


def demo(
    file: Annotated[
        Path,
        typer.Argument(
            help="An .npz file with `vectors` and `labels`.",
            show_default="handwritten digits",
            exists=True,
        ),
    ] = _DIGITS,
    metric: Annotated[
        str, typer.Option(envvar="NEARFOLD_METRIC", help="l2, cosine or dot.")
    ] = "l2",
    serve: Annotated[bool, option("--serve", "Keep running afterwards, with the console.")] = False,
) -> None:
    """Store labelled data, search it, play feedback from its labels, and measure it all."""
    vectors, labels = _read(file)
    from nearfold.server.processes.supervisor import Server

    order = np.random.default_rng(0).permutation(len(vectors))
    unseen, stored = np.split(order, [min(_QUERIES, len(order) // 4)])
    payloads = [{"label": label} for label in labels[stored]]
    if file == _DIGITS:
        with np.load(file) as arrays:
            for payload, picture in zip(payloads, arrays["pictures"][stored], strict=True):
                payload["image"] = picture.decode()
        console.print("Data: handwritten digits, by E. Alpaydin and C. Kaynak (UCI, CC BY 4.0).")
    console.print("Starting a server. Its first run compiles the inner loops, and takes longer.")

    with (
        tempfile.TemporaryDirectory() as folder,
        Server(folder, http="127.0.0.1:0" if serve else None) as server,
        Client(server.address) as nf,
    ):
        dim = vectors.shape[1]
        items = nf.create_collection("demo", dim, metric, reduced_dim=min(max(1, dim // 4), 128))
        items.upsert(stored, vectors[stored], payloads)
        hits = items.search(vectors[unseen[0]], k=5)
        info = items.build_index()
        fate = f"WMDS reduces them to {info.reduced_dim}" if info.generation else "too few to index"
        console.print(f"Stored {info.count:,} vectors of {dim} dimensions; {fate}.")

        console.print(f"\nThe nearest to an unseen item labelled {labels[unseen[0]]}:")
        rows = [[hit.id, labels[int(hit.id)], f"{hit.distance:.3f}"] for hit in hits]
        print_table(["id", "label", "distance"], rows)

        console.print(f"Fidelity to exact search, over {len(unseen)} unseen queries, k = 10:")
        print_fidelity(items.evaluate(vectors[unseen], k=10))
        if info.generation:
            _compare_with_pca(info, vectors[stored[:_COMPARED_ROWS]], vectors[unseen])

        classes = {str(row): labels[row] for row in stored}
        needs = draw_needs(ORDINARY, classes, _SESSIONS)
        console.print(f"Precision of each page of {PAGE} new items, over {len(needs)} sessions:")
        learning, paging = (
            play(pager, needs).mean(axis=0) / PAGE
            for pager in (with_feedback(items), without_feedback(items))
        )
        rows = [[str(at), f"{learning[at]:.3f}", f"{paging[at]:.3f}"] for at in range(len(paging))]
        print_table(["round", "AQK feedback", "no feedback"], rows)
        if serve:
            _stay(server.address, server.http_address)


def _compare_with_pca(info: Info, vectors: np.ndarray, queries: np.ndarray) -> None:
    from nearfold.cli.reductions import beside_pca

    measured = beside_pca(info, vectors.astype(np.float32), queries.astype(np.float32), _CANDIDATES)
    console.print(f"What {info.reduced_dim} dimensions lose, and what the re-rank wins back:")
    rows = [
        [f"{name}, {answer}", *(f"{np.nanmean(each):.3f}" for each in astuple(stages[at]))]
        for at, answer in enumerate(["reduced space", f"{_CANDIDATES} from FAISS re-ranked"])
        for name, stages in measured.items()
    ]
    print_table(["answer", "accuracy", "beta", "eta"], rows)
    console.print(verdict(measured["WMDS"][0].accuracy - measured["PCA"][0].accuracy), end="\n\n")


def verdict(leads: np.ndarray) -> str:
    """Which reduction is better, given WMDS's accuracy minus PCA's for each query."""
    lead = Mean.of(leads)
    ahead = "neither" if abs(lead.value) <= lead.margin else "WMDS" if lead.value > 0 else "PCA"
    return f"Before the re-rank, {ahead} is ahead: WMDS minus PCA is {lead:.3f} in accuracy."


def _stay(address: str, http_address: str) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the folder is removed.
    with suppress(KeyboardInterrupt):
        console.print(f'Serving the collection "demo" on {address}. Ctrl+C stops and removes it.')
        console.print(f"Console: http://{http_address}/")
        threading.Event().wait()


def _read(file: Path) -> tuple[np.ndarray, np.ndarray]:
    try:
        with np.load(file, allow_pickle=False) as arrays:
            vectors, labels = arrays["vectors"], arrays["labels"]
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(
            f"{file} is not an .npz file with `vectors` and `labels`: {error}"
        ) from None
    if vectors.ndim != 2 or labels.shape != vectors.shape[:1] or len(labels) < 4:
        raise UserError(
            f"{file} has vectors of shape {vectors.shape} and labels of shape {labels.shape};"
            " the demo needs 4 or more rows, with one label each"
        )
    if not vectors.shape[1] or vectors.dtype.kind not in "biuf":
        raise UserError(f"the vectors in {file} must be rows of real numbers")
    return vectors, labels.astype(str)
