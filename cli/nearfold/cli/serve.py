"""`nearfold serve`. Its flags are made from the fields of `ServerSettings`."""

import logging
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, get_args

from nearfold.cli.options import Command, option, with_parameters
from nearfold.cli.output import UserError, console
from nearfold.client.client import DEFAULT_ADDRESS
from nearfold.server import logs
from nearfold.server.config import ServerSettings, StrPath

# Where a service's defaults differ from those of a `Server` in a script.
_DEFAULTS = {
    "listen": DEFAULT_ADDRESS,
    "http": "127.0.0.1:7451",
    "workers": None,
    "log_level": "INFO",
}
_SHOWN_DEFAULTS = {"workers": "one a CPU"}
_FLAG_TYPES: dict[Any, Any] = {
    StrPath: Path,
    Sequence[StrPath]: list[Path],
    Sequence[str]: list[str],
}
_SIGNALS = signal.SIGINT, signal.SIGTERM


def _with_settings(command: Command) -> Command:
    """Gives the command a flag for each setting. That of a list is singular, and repeats."""
    first, *others, _ = signature(command).parameters.values()
    flags = []
    for setting in fields(ServerSettings):
        if annotation := get_args(setting.type):
            (kind, meaning), name = annotation, setting.name
            flag = "--" + (name[:-1] if setting.default == () else name).replace("_", "-")
            described = option(flag, meaning, show_default=_SHOWN_DEFAULTS.get(name, True))
            typed = Annotated[_FLAG_TYPES.get(kind, kind) | None, described]  # type: ignore[valid-type]
            default = None if kind in _FLAG_TYPES else _DEFAULTS.get(name, setting.default)
            flags.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=typed))
    return with_parameters(command, [first, *flags, *others])


@_with_settings
def serve(
    data: Annotated[Path, option("--data", "The data folder.")] = Path("nearfold-data"),
    log_format: Annotated[
        str | None,
        option("--log-format", "text or json.", show_default="text on a terminal, else json"),
    ] = None,
    **flags: Any,
) -> None:
    """Run the service until it is interrupted.

    Example: NEARFOLD_API_KEY=... nearfold serve --data /var/lib/nearfold --listen 0.0.0.0:7450
    """
    from nearfold.server.processes.supervisor import Server, StartError
    from nearfold.server.resources import usable_cpus

    if log_format not in (None, "text", "json"):
        raise UserError("--log-format must be text or json")
    log_json = log_format == "json" if log_format else not sys.stderr.isatty()
    logs.configure("INFO", as_json=log_json)
    settings = {name: _split(value) for name, value in flags.items() if value is not None}
    settings.setdefault("workers", usable_cpus())
    server = Server(data, log_json=log_json, **settings)
    for number in _SIGNALS:
        signal.signal(number, _interrupt)
    try:
        with suppress(KeyboardInterrupt), server:
            served = data if server.ray in (None, "local") else f"the Ray cluster at {server.ray}"
            console.print(f"Nearfold is serving {served} on {server.address}", soft_wrap=True)
            if server.http_address:
                scheme = "https" if server.tls_cert else "http"
                console.print(f"HTTP: {scheme}://{server.http_address}")
            threading.Event().wait()
    except StartError as error:
        raise UserError(str(error)) from None
    logging.getLogger(__name__).info("stopped")


def _split(value: Any) -> Any:
    """A flag's value. One that takes several strings may also hold them with commas between."""
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return [part for each in value for part in each.strip(",").split(",")]
    return value


def _interrupt(*_: object) -> None:
    """Ends the wait, or a start that is under way. A second signal must not cut the drain short."""
    for number in _SIGNALS:
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt
