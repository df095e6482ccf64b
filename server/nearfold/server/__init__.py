"""gRPC in front of the engine, and the processes that run it."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Server", "StartError"]

if TYPE_CHECKING:
    from nearfold.server.processes.supervisor import Server, StartError
else:

    def __getattr__(name: str) -> object:
        """Imports on first use, so that `nearfold --help` can read `config` without the engine."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("nearfold.server.processes.supervisor"), name)
