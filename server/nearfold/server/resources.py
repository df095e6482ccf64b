"""This process's own memory, as the operating system sees it."""

import ctypes
import math
import os
import resource
from contextlib import suppress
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


_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # cgroup v2, v1


def usable_cpus(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """A container sees all of its host's cores, whatever its quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    for files in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # No such file, or a quota of "max".
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            if quota > 0:
                limits.append(math.ceil(quota / period))
    return min(limits)


def raise_file_limit() -> None:
    """The limit decides how many collections stay open."""
    with suppress(ValueError):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
