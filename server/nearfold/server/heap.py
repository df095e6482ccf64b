"""This process's own memory, as the operating system sees it."""

import ctypes
import resource
from pathlib import Path

_STATM = Path("/proc/self/statm")
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda _: 0)


def trim() -> None:
    """Gives freed memory back. glibc keeps it until it is asked, and others have no such call."""
    _malloc_trim(0)


def private_bytes() -> int:
    """Resident memory, less mapped files. On macOS, the peak of resident memory."""
    try:
        _, resident, shared, *_ = map(int, _STATM.read_bytes().split())
    except FileNotFoundError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return (resident - shared) * resource.getpagesize()
