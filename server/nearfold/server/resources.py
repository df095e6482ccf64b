"""This process's memory, CPUs and file limit, as the operating system sees them."""

import ctypes
import math
import os
import resource
from contextlib import suppress
from pathlib import Path

_STATM = Path("/proc/self/statm")
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # cgroup v2, v1
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda _: 0)


def trim() -> None:
    """Returns freed memory to the system, which glibc does only when asked. Elsewhere a no-op."""
    _malloc_trim(0)


def private_bytes() -> int:
    """Resident memory, less mapped files. On macOS, the peak of resident memory."""
    try:
        _, resident, shared, *_ = map(int, _STATM.read_bytes().split())
    except FileNotFoundError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return (resident - shared) * resource.getpagesize()


def usable_cpus(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may use. A container sees all its host's, so quotas count."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    for files in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # No such file, or a quota of "max".
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            if quota > 0:
                limits.append(math.ceil(quota / period))
    return min(limits)


def raise_file_limit() -> None:
    """Raises the limit on open files to its maximum. It decides how many collections stay open."""
    with suppress(ValueError):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
