"""`nearfold serve`."""

import logging
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from nearfold.cli.options import option
from nearfold.cli.output import UserError, console
from nearfold.client.client import DEFAULT_ADDRESS

_DEFAULT_HTTP = "127.0.0.1:7451"
_SIGNALS = signal.SIGINT, signal.SIGTERM


def serve(
    data: Annotated[Path, option("--data", "The data folder.")] = Path("nearfold-data"),
    listen: Annotated[str, option("--listen", "HOST:PORT for gRPC.")] = DEFAULT_ADDRESS,
    http: Annotated[
        str, option("--http", "HOST:PORT for JSON, the console, health and metrics, or 'off'.")
    ] = _DEFAULT_HTTP,
    workers: Annotated[
        int | None, option("--workers", "Processes that answer calls.", show_default="one a CPU")
    ] = None,
    api_key: Annotated[
        list[str] | None,
        option("--api-key", "Keys that may do anything. Prefer the variable: `ps` shows flags."),
    ] = None,
    read_only_key: Annotated[
        list[str] | None, option("--read-only-key", "Keys that may read and run sessions.")
    ] = None,
    no_auth: Annotated[
        bool, option("--no-auth", "Listen beyond loopback even with no key.")
    ] = False,
    allowed_host: Annotated[
        list[str] | None, option("--allowed-host", "Names that HTTP answers to with no key.")
    ] = None,
    tls_cert: Annotated[Path | None, option("--tls-cert", "The certificate chain (PEM).")] = None,
    tls_key: Annotated[Path | None, option("--tls-key", "Its private key (PEM).")] = None,
    tls_client_ca: Annotated[
        Path | None, option("--tls-client-ca", "Require client certificates signed by this CA.")
    ] = None,
    max_queue: Annotated[
        int, option("--max-queue", "Calls of one kind that may wait in a worker.")
    ] = 1024,
    read_only: Annotated[bool, option("--read-only", "Refuse writes and sessions.")] = False,
    snapshot: Annotated[
        list[Path] | None,
        option("--snapshot", "Serve NAME.zip, or a folder of them, and follow changes."),
    ] = None,
    ray: Annotated[
        str | None,
        option("--ray", "Keep collections in shards on Ray: its HOST:PORT, or 'local'."),
    ] = None,
    monitor_budget: Annotated[
        float, option("--monitor-budget", "Share of a worker's core spent checking answers.")
    ] = 0.05,
    freeze_effort: Annotated[
        bool, option("--freeze-effort", "Never search harder when recall falls short.")
    ] = False,
    log_level: Annotated[str, option("--log-level", "DEBUG, INFO, WARNING or ERROR.")] = "INFO",
    log_format: Annotated[
        str | None,
        option("--log-format", "text or json.", show_default="text on a terminal, else json"),
    ] = None,
) -> None:
    """Run the service until it is interrupted.

    Example: NEARFOLD_API_KEY=... nearfold serve --data /var/lib/nearfold --listen 0.0.0.0:7450
    """
    from nearfold.server import Server, StartError, logs
    from nearfold.server.resources import usable_cpus

    if log_format not in (None, "text", "json"):
        raise UserError("--log-format must be text or json")
    log_json = log_format == "json" if log_format else not sys.stderr.isatty()
    logs.configure("INFO", as_json=log_json)
    server = Server(
        data,
        listen=listen,
        http=None if http == "off" else http,
        workers=usable_cpus() if workers is None else workers,
        api_keys=_split(api_key),
        read_only_keys=_split(read_only_key),
        no_auth=no_auth,
        allowed_hosts=_split(allowed_host),
        tls_cert=tls_cert,
        tls_key=tls_key,
        tls_client_ca=tls_client_ca,
        max_queue=max_queue,
        read_only=read_only,
        snapshots=snapshot or (),
        monitor_budget=monitor_budget,
        freeze_effort=freeze_effort,
        log_level=log_level,
        log_json=log_json,
        ray=ray,
    )
    for number in _SIGNALS:
        signal.signal(number, _interrupt)
    try:
        with suppress(KeyboardInterrupt), server:
            served = data if ray in (None, "local") else f"the Ray cluster at {ray}"
            console.print(f"Nearfold is serving {served} on {server.address}", soft_wrap=True)
            if server.http_address:
                console.print(f"HTTP: {'https' if tls_cert else 'http'}://{server.http_address}")
            threading.Event().wait()
    except StartError as error:
        raise UserError(str(error)) from None
    logging.getLogger(__name__).info("stopped")


def _split(values: list[str] | None) -> list[str]:
    """A flag may be repeated, or hold several values with commas between them."""
    return [part for value in values or () for part in value.strip(",").split(",")]


def _interrupt(*_: object) -> None:
    """Ends the wait, or a start that is under way. A second signal must not cut the drain short."""
    for number in _SIGNALS:
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt
