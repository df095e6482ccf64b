"""gRPC in front of the engine, and the processes that run it."""

from nearfold.server.processes.supervisor import Server, StartError

__all__ = ["Server", "StartError"]
