"""The flags and arguments that several commands share, and how dataclasses become flags."""

import inspect
import json
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, NoReturn, cast, get_origin

import typer

from nearfold.cli.output import UserError
from nearfold.client import AsyncClient, Client, Tls
from nearfold.client.client import DEFAULT_ADDRESS
from nearfold.client.inputs import Where
from nearfold.rules import quoted

Command = Callable[..., None]


def option(flag: str, meaning: str, panel: str | None = None, **settings: Any) -> Any:
    """A flag with its NEARFOLD_* variable. `panel` is its heading in the help."""
    variable = "NEARFOLD_" + flag.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    return typer.Option(flag, envvar=variable, help=meaning, rich_help_panel=panel, **settings)


CollectionArgument = Annotated[str, typer.Argument(help="A collection or alias.")]
JsonOption = Annotated[bool, option("--json", "Print JSON.")]
WhereOption = Annotated[str | None, option("--where", "A filter, as JSON.")]
FieldsOption = Annotated[
    list[str] | None, option("--field", "Show this payload field. May be repeated.")
]
ForceOption = Annotated[bool, option("--force", "Replace the file if it exists.")]
ShardsOption = Annotated[
    int | None,
    option("--shards", "On Ray, how many shards to make.", min=1, show_default="one a node"),
]


def _connection(flag: str, meaning: str) -> Any:
    return option(flag, meaning, "Connection")


@dataclass(frozen=True)
class Target:
    """The server that a command talks to."""

    server: Annotated[str, _connection("--server", "The server's HOST:PORT.")] = DEFAULT_ADDRESS
    api_key: Annotated[
        str | None, _connection("--api-key", "Prefer the variable: others can see a flag.")
    ] = field(default=None, repr=False)
    tls: Annotated[bool, _connection("--tls", "Use TLS, trusting the system's roots.")] = False
    tls_ca: Annotated[Path | None, _connection("--tls-ca", "Use TLS, trusting this PEM.")] = None
    client_cert: Annotated[Path | None, _connection("--client-cert", "For mutual TLS.")] = None
    client_key: Annotated[Path | None, _connection("--client-key", "For mutual TLS.")] = None

    def client(self, **settings: Any) -> Client:
        return Client(self.server, api_key=self.api_key, tls=self._tls(), **settings)

    def async_client(self, **settings: Any) -> AsyncClient:
        return AsyncClient(self.server, api_key=self.api_key, tls=self._tls(), **settings)

    def _tls(self) -> Tls | bool:
        files = Tls(ca=self.tls_ca, cert=self.client_cert, key=self.client_key)
        return self.tls if files == Tls() else files


def connects(command: Command) -> Command:
    """Gives a command flags in place of its `Target`, and of any other dataclass that it takes.

    The flags are the dataclass's `Annotated` fields. The command is called with it filled in.
    """
    own = inspect.signature(command).parameters
    groups = {
        name: [
            flag
            for flag in inspect.signature(cast(type, each.annotation)).parameters.values()
            if get_origin(flag.annotation) is Annotated
        ]
        for name, each in own.items()
        if is_dataclass(each.annotation)
    }

    @wraps(command)
    def run(**arguments: Any) -> None:
        for name, flags in groups.items():
            arguments[name] = own[name].annotation(**{f.name: arguments.pop(f.name) for f in flags})
        command(**arguments)

    target_last = sorted(own.values(), key=lambda each: each.annotation is Target)
    return with_parameters(run, (f for each in target_last for f in groups.get(each.name, [each])))


def with_parameters(command: Command, parameters: Iterable[inspect.Parameter]) -> Command:
    """Shows Typer these parameters in place of the command's own."""
    keywords = [each.replace(kind=each.KEYWORD_ONLY) for each in parameters]
    vars(command)["__signature__"] = inspect.Signature(keywords)
    command.__annotations__ = {each.name: each.annotation for each in keywords}
    return command


def filter_of(text: str | None) -> Where | None:
    return None if text is None else json_object("--where", text)


def json_object(name: str, text: str) -> dict[str, Any]:
    def members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        """Refuses a repeated key, of which only the last would count. A filter would be wider."""
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise UserError(f"{name} has {quoted(key)} twice in one object; give it once")
        return dict(pairs)

    def constant(word: str) -> NoReturn:
        raise ValueError(f"it has {word}")

    try:
        value = json.loads(text, object_pairs_hook=members, parse_constant=constant)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{name} is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise UserError(f'{name} must be a JSON object, such as {{"year": 2020}}')
    return value


def check_free(file: Path, force: bool) -> None:
    if file.exists() and not (force and file.is_file()):
        raise UserError("it exists; --force replaces a file")
