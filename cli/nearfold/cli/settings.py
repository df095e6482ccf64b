"""`nearfold create`, `configure` and `compact`."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

import typer
from rich.filesize import decimal

from nearfold.cli.options import (
    CollectionArgument,
    JsonOption,
    ShardsOption,
    Target,
    connects,
    option,
)
from nearfold.cli.output import print_result


def _setting(flag: str, meaning: str) -> Any:
    return option(flag, meaning, "Settings")


@dataclass(frozen=True)
class Changes:
    """The settings that can be changed. None is one that was not given."""

    text_fields: Annotated[
        list[str] | None, _setting("--text-field", "Search this field's words. May be repeated.")
    ] = None
    language: Annotated[str | None, _setting("--language", "For stems: english, or none.")] = None
    model: Annotated[str | None, _setting("--model", "What made the vectors.")] = None
    reduced_dim: Annotated[int | None, _setting("--reduced-dim", "Of the projection.")] = None
    projection: Annotated[str | None, _setting("--projection", "linear or free.")] = None
    m: Annotated[int | None, _setting("--m", "How many neighbours WMDS favours.")] = None
    weight_threshold: Annotated[
        float | None, _setting("--weight-threshold", "WMDS leaves out lighter pairs.")
    ] = None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value not in (None, [])}


@connects
def create(
    target: Target,
    collection: Annotated[str, typer.Argument(help="Its name.")],
    dim: Annotated[int, option("--dim", "The number of values in a vector.")],
    settings: Changes,
    metric: Annotated[str, option("--metric", "l2, cosine or dot.")] = "cosine",
    shards: ShardsOption = None,
    exist_ok: Annotated[bool, option("--exist-ok", "Accept one that exists and agrees.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Create an empty collection.

    \b
    nearfold create docs --dim 384 --text-field title --text-field text --exist-ok
    """
    with target.client() as nf:
        about = nf.create_collection(
            collection, dim, metric, shards=shards, exist_ok=exist_ok, **settings.given()
        ).info()
    print_result(as_json, f'"{collection}" is ready, with {about.count:,} items.', **asdict(about))


@connects
def configure(
    target: Target,
    collection: CollectionArgument,
    settings: Changes,
    reset: Annotated[
        list[str] | None,
        option("--reset", "Put a setting, such as text_fields, back to its default."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Change a collection's settings. Its indexes are rebuilt in the background.

    \b
    nearfold configure notes --text-field text --language german
    nearfold configure notes --reset reduced_dim
    """
    given, defaults = settings.given(), dict.fromkeys(n.replace("-", "_") for n in reset or ())
    if not (given or defaults):
        raise typer.BadParameter("give a setting to change, or --reset")
    if wrong := defaults.keys() - (free := asdict(settings).keys() - given.keys()):
        raise typer.BadParameter(f"--reset takes {', '.join(sorted(free))}; not {wrong.pop()}")
    with target.client() as nf:
        about = nf.collection(collection).configure(**given, **defaults)
    print_result(
        as_json, f'Changed {", ".join([*given, *defaults])} of "{collection}".', **asdict(about)
    )


@connects
def compact(target: Target, collection: CollectionArgument, as_json: JsonOption = False) -> None:
    """Remove every trace of deleted items from a collection's files.

    \b
    nearfold compact notes
    """
    with target.client() as nf:
        about = nf.collection(collection).compact()
    print_result(
        as_json, f'Compacted "{collection}" to {decimal(about.disk_bytes)}.', **asdict(about)
    )
