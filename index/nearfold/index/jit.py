"""Compiles inner loops with Numba, and caches them on disk."""

import gc
import hashlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import EnumType
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache
from numpy.typing import NDArray

_Function = TypeVar("_Function", bound=Callable[..., object])
_Array = TypeVar("_Array", bound=NDArray[Any])

_FAST_MATH = "reassoc", "contract"  # Sums may be reordered; infinities and NaN keep their meaning.
_ALLOCATIONS_PER_COLLECTION = 200_000
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: _Function) -> _Function:
    """Compiles `function` on first use, caches it if it can, and runs it without the GIL."""
    return _compiled(function)


def leaf_kernel(function: _Function) -> _Function:
    """A `kernel` that allocates no array, and so need not count references to those it is given.

    Each count is an atomic instruction, and together they can outweigh a short kernel's work.
    """
    return _compiled(function, _nrt=False)


def _compiled(function: _Function, **options: object) -> _Function:
    dispatcher = numba.njit(fastmath={*_FAST_MATH}, **_OPTIONS, **options)(function)
    with suppress(RuntimeError):  # No cache folder is writable, so each process compiles.
        dispatcher._cache = _Cache(function)
    return cast(_Function, dispatcher)


@contextmanager
def compiling(report: Callable[[str], None]) -> Iterator[None]:
    """Speeds up a block that may compile, and reports each kernel's name as its turn comes.

    The compiler makes millions of objects, which the garbage collector would walk again and again.
    """
    thresholds = gc.get_threshold()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    try:
        with event.install_listener("numba:compile", _Progress(report)):
            yield
    finally:
        gc.set_threshold(*thresholds)


class _Progress(event.Listener):  # type: ignore[misc]
    """Reports the kernels that Python calls, and not those that they call."""

    def __init__(self, report: Callable[[str], None]) -> None:
        self._report, self._depth = report, 0

    def on_start(self, started: Any) -> None:
        if not self._depth:
            self._report(started.data["dispatcher"].py_func.__name__.strip("_"))
        self._depth += 1

    def on_end(self, _: Any) -> None:
        self._depth -= 1


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, keyed also by the kernels that a kernel calls and the constants that it uses.

    Numba compiles those in, yet looks for changes in the kernel's own file only.
    """

    def _index_key(self, signature: object, codegen: object) -> object:
        inputs = repr((_FAST_MATH, _OPTIONS, *_inputs(self._py_func))).encode()
        return super()._index_key(signature, codegen), hashlib.sha256(inputs).digest()

    def save_overload(self, signature: object, compiled: object) -> None:
        with suppress(OSError):  # A full disk must not fail the call that compiled.
            super().save_overload(signature, compiled)


def _inputs(function: FunctionType) -> Iterator[object]:
    """The bytecode and constants that `function` reaches within its own top-level package."""
    package, seen = function.__module__.partition(".")[0] + ".", set()
    pending: list[tuple[Any, dict[str, Any]]] = [(function, {})]
    for value, scope in pending:
        if isinstance(value := inspect.unwrap(value), FunctionType):
            if value not in seen and value.__module__.startswith(package):
                seen.add(value)
                pending += [(value.__code__, value.__globals__), (value.__defaults__, {})]
        elif isinstance(value, CodeType):
            yield value.co_code, value.co_names
            pending += [(constant, scope) for constant in value.co_consts]
            scopes, modules = [scope], set()  # Modules add scopes, for `module.CONSTANT`.
            for each in scopes:
                for found in (each[name] for name in value.co_names if name in each):
                    if not isinstance(found, ModuleType):
                        pending.append((found, {}))
                    elif f"{found.__name__}.".startswith(package) and found not in modules:
                        modules.add(found)
                        scopes.append(vars(found))
        elif isinstance(value, type):  # An enum's members, or a named tuple's fields.
            yield [*value] if isinstance(value, EnumType) else getattr(value, "_fields", value)
        elif isinstance(value, tuple):
            yield len(value)
            pending += [(element, {}) for element in value]
        elif isinstance(value, np.ndarray):  # The `repr` of a long one leaves values out.
            yield value.dtype, value.shape, value.tobytes()
        else:
            yield value


def read_only(array: _Array) -> _Array:
    """A read-only view, to pass where a kernel otherwise gets stored vectors or slots.

    Numba compiles a kernel again for each mix of read-only and writable arguments.
    """
    if not array.flags.writeable:
        return array
    view = array.view()
    view.setflags(write=False)
    return view
