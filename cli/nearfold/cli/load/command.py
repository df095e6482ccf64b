"""`nearfold load`."""

import math
import signal
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from nearfold.cli.load import data, pacing
from nearfold.cli.load.operations import Queries, Searches, Sessions, Writes
from nearfold.cli.load.pacing import Mix, Operation
from nearfold.cli.load.summary import Summary
from nearfold.cli.options import JsonOption, Target, WhereOption, connects, filter_of, option
from nearfold.cli.output import UserError, errors
from nearfold.client import AsyncClient
from nearfold.client.queries import Options

MISSED_STATUS = 3
"""1 is an error, and 2 a mistake in the command line."""
_KINDS = ("search", "session", "write")


@dataclass(frozen=True)
class _Workload:
    """The flags that say what is sent."""

    collection: Annotated[
        str | None, typer.Argument(help="The collection to search. It is never written to.")
    ] = None
    file: Annotated[
        Path | None,
        option("--file", "Queries (.npy, .npz). With no collection, the items too.", exists=True),
    ] = None
    mix: Annotated[str, option("--mix", "Such as search=90,session=5,write=5.")] = "search=1"
    queries: Annotated[int, option("--queries", "How many different queries.", min=1)] = 500
    k: Annotated[int, option("--k", "Hits for each query.", min=1)] = 10
    where: WhereOption = None
    target_recall: Annotated[float | None, option("--target-recall", "Of each search.")] = None
    exact: Annotated[bool, option("--exact", "Compare each query with every item.")] = False
    metric: Annotated[str, option("--metric", "For the items of a file.")] = "cosine"

    async def prepare(self, timed: AsyncClient, setup: AsyncClient, stack: AsyncExitStack) -> Mix:
        """Sets up the operations. `timed` makes the calls that are measured, `setup` all others."""
        vectors = None if self.file is None else data.read_vectors(self.file)
        where = filter_of(self.where)
        options = Options(where=where, target_recall=self.target_recall, exact=self.exact)
        weights, scratch = _weights(self.mix), None
        if self.collection is not None:
            searched = setup.collection(self.collection)
            if where and not await searched.count(where):
                raise UserError(f'--where matches no item of "{searched.name}"')
            if vectors is None:
                asked = written = await data.own_vectors(searched, self.queries, where)
            else:
                written = vectors
                asked = written[data.draw(len(written), self.queries)]
            if "write" in weights:
                info = await searched.info()
                scratch = await stack.enter_async_context(
                    data.scratch(setup, info.dim, info.metric)
                )
        elif where:
            raise UserError("--where needs a collection; the rows of a file have no payloads")
        elif vectors is not None:
            unseen = data.draw(len(vectors), min(self.queries, len(vectors) // 2))
            asked, written = vectors[unseen], np.delete(vectors, unseen, axis=0)
            searched = scratch = await stack.enter_async_context(
                data.scratch(setup, written.shape[1], self.metric)
            )
            errors.print(f"Storing and indexing {len(written):,} vectors in {scratch.name}.")
            await scratch.upsert(range(len(written)), written)
            await scratch.build_index()
        else:
            raise UserError("give a collection to search, or --file with vectors, or both")

        queries = Queries(asked.astype(np.float32), self.k, options, vectors is None)
        measured = timed.collection(searched.name)
        operations: dict[str, Operation] = {
            "session": await stack.enter_async_context(Sessions(measured, queries).closing(setup))
        }
        # A bad query or option is an error here, and not thousands of failed calls later.
        await searched.search(asked[0], self.k, **options)
        if "search" in weights:
            operations["search"] = await Searches.with_ground_truth(measured, queries, searched)
        if scratch is not None:
            operations["write"] = Writes(timed.collection(scratch.name), written)
        return [(operations[kind], weight) for kind, weight in weights.items()]


@connects
def load(
    target: Target,
    workload: _Workload,
    duration: Annotated[float, option("--duration", "Seconds of load.")] = 10,
    rate: Annotated[
        float | None, option("--rate", "Operations a second, in place of a closed loop.")
    ] = None,
    concurrency: Annotated[int, option("--concurrency", "Callers in the loop.", min=1)] = 16,
    connections: Annotated[int, option("--connections", "Each reaches one worker.", min=1)] = 8,
    timeout: Annotated[float, option("--timeout", "Each call's deadline, in seconds.")] = 5,
    max_p99: Annotated[float | None, option("--max-p99", "Fail above this, in ms.", min=0)] = None,
    min_recall: Annotated[float | None, option("--min-recall", "Fail below this.", min=0)] = None,
    json: JsonOption = False,
) -> None:
    """Put a server under load, and report its throughput, latency, errors and recall."""
    positive = {"duration": duration, "rate": rate, "timeout": timeout}
    for name, value in (positive | {"max-p99": max_p99, "min-recall": min_recall}).items():
        if value is not None and not 0 < value < math.inf:
            raise UserError(f"--{name} is {value}; it must be a finite number above 0")
    if "search" not in _weights(workload.mix) and min_recall is not None:
        raise UserError("--min-recall needs searches in --mix")
    pace = (
        partial(pacing.closed_loop, seconds=duration, callers=concurrency)
        if rate is None
        else partial(pacing.fixed_rate, seconds=duration, rate=rate)
    )

    async def measure() -> Summary:
        async with (
            # A retry would hide the failure that is being counted.
            target.async_client(connections=connections, timeout=timeout, retry_for=0) as timed,
            target.async_client() as setup,
            AsyncExitStack() as cleanup,
        ):
            operations = await workload.prepare(timed, setup, cleanup)
            for _ in range(connections):  # So that no measured call waits for a handshake.
                await timed.list_collections()
            summary = Summary.of(await pace(operations), max_p99, min_recall)
            summary.print(json)  # Before the cleanup, which fails if the load killed the server.
            return summary

    # SIGTERM acts as Ctrl-C, which a shell's background job would otherwise be ignoring.
    on_interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)
    on_terminate = signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        summary = pacing.run_precisely(measure())
    finally:
        signal.signal(signal.SIGINT, on_interrupt)
        signal.signal(signal.SIGTERM, on_terminate)
    if summary.missed:
        raise typer.Exit(MISSED_STATUS)


def _weights(mix: str) -> dict[str, float]:
    try:
        pairs = [part.split("=") for part in mix.split(",")]
        weights = {kind.strip(): float(weight) for kind, weight in pairs}
    except ValueError:
        weights = {}
    valid = all(kind in _KINDS and 0 <= weight < math.inf for kind, weight in weights.items())
    if not valid or not any(weights.values()):
        raise UserError(f'--mix is "{mix}"; give weights such as search=90,session=5,write=5')
    return {kind: weight for kind, weight in weights.items() if weight}
