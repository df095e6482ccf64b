"""The blocking client.

Its methods are the asyncio client's own coroutines, with their signatures and docstrings. Over a
transport that blocks they never suspend, so each runs in the calling thread, with no event loop.
"""

import copy
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from functools import update_wrapper, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from nearfold.client.client import AsyncClient
from nearfold.client.collection import AsyncCollection
from nearfold.client.errors import NearfoldError
from nearfold.client.results import Hits
from nearfold.client.session import AsyncSession
from nearfold.client.transports import Blocking

_P = ParamSpec("_P")
_Result = TypeVar("_Result")
_Handle = TypeVar("_Handle")


def _finish(coroutine: Coroutine[Any, Any, _Result]) -> _Result:
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: _Result = end.value
        return result
    except NearfoldError as error:
        error.__traceback__ = None  # The caller's line matters, and the frames below it do not.
        raise
    raise AssertionError("a blocking call awaited something other than its transport")


def _opening(
    method: Callable[Concatenate[Any, _P], Coroutine[Any, Any, _Result]],
    handle: Callable[[_Result], _Handle],
) -> Callable[Concatenate[Any, _P], _Handle]:
    """The blocking form of a method, with its result wrapped in a `handle` that blocks too."""

    @wraps(method)
    def run(self: Any, /, *args: _P.args, **kwargs: _P.kwargs) -> _Handle:
        return handle(_finish(method(self._inner, *args, **kwargs)))

    return run


def _blocking(
    method: Callable[Concatenate[Any, _P], Coroutine[Any, Any, _Result]],
) -> Callable[Concatenate[Any, _P], _Result]:
    return _opening(method, lambda result: result)


def _typed_as(
    model: Callable[Concatenate[Any, _P], None],
) -> Callable[[Any], Callable[Concatenate[Any, _P], None]]:
    return lambda method: update_wrapper(method, model)


def _iterating(
    method: Callable[Concatenate[Any, _P], AsyncGenerator[_Result, None]],
) -> Callable[Concatenate[Any, _P], Iterator[_Result]]:
    @wraps(method)
    def run(self: Any, /, *args: _P.args, **kwargs: _P.kwargs) -> Iterator[_Result]:
        values = method(self._inner, *args, **kwargs)
        try:
            while True:
                yield _finish(anext(values))
        except StopAsyncIteration:
            return
        finally:
            _finish(values.aclose())

    return run


class Session:
    """A search that learns from feedback. The server holds it; a `with` block closes it."""

    def __init__(self, inner: AsyncSession) -> None:
        self._inner = inner
        self.id, self.collection, self.ttl = inner.id, inner.collection, inner.ttl
        self.text = inner.text

    def __repr__(self) -> str:
        return f"Session({self.id!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def page(self) -> Hits:
        """The page as of this object's last call."""
        return self._inner.page

    @property
    def page_is_sample(self) -> bool:
        """Whether that page came from `sample`."""
        return self._inner.page_is_sample

    @property
    def round(self) -> int:
        """The number of rounds so far, as of this object's last call."""
        return self._inner.round

    @property
    def version(self) -> int:
        """Names that round, for `expected_version`. Unlike `round`, it never comes back."""
        return self._inner.version

    feedback = _blocking(AsyncSession.feedback)
    more = _blocking(AsyncSession.more)
    undo = _blocking(AsyncSession.undo)
    sample = _blocking(AsyncSession.sample)
    remaining = _blocking(AsyncSession.remaining)
    marks = _blocking(AsyncSession.marks)
    scroll = _iterating(AsyncSession.scroll)
    evaluate = _blocking(AsyncSession.evaluate)
    close = _blocking(AsyncSession.close)


class Collection:
    """A handle on a name. If that is an alias, each call goes where the alias then points."""

    def __init__(self, inner: AsyncCollection) -> None:
        self._inner = inner
        self.name = inner.name

    def __repr__(self) -> str:
        return f"Collection({self.name!r})"

    info = _blocking(AsyncCollection.info)
    upsert = _blocking(AsyncCollection.upsert)
    update_vectors = _blocking(AsyncCollection.update_vectors)
    patch = _blocking(AsyncCollection.patch)
    delete = _blocking(AsyncCollection.delete)
    get = _blocking(AsyncCollection.get)
    count = _blocking(AsyncCollection.count)
    facets = _blocking(AsyncCollection.facets)
    fields = _blocking(AsyncCollection.fields)
    scroll = _iterating(AsyncCollection.scroll)
    scroll_pages = _iterating(AsyncCollection.scroll_pages)
    search = _blocking(AsyncCollection.search)
    search_batch = _blocking(AsyncCollection.search_batch)
    start_session = _opening(AsyncCollection.start_session, Session)
    sessions = _blocking(AsyncCollection.sessions)
    project = _blocking(AsyncCollection.project)
    configure = _blocking(AsyncCollection.configure)
    compact = _blocking(AsyncCollection.compact)
    build_index = _blocking(AsyncCollection.build_index)
    evaluate = _blocking(AsyncCollection.evaluate)
    fidelity = _blocking(AsyncCollection.fidelity)
    snapshot = _blocking(AsyncCollection.snapshot)


class _OverBlocking(AsyncClient):
    _transport = Blocking()


class Client:
    """A client of one server. It is safe to share between threads."""

    @_typed_as(AsyncClient.__init__)
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._inner = _OverBlocking(*args, **kwargs)

    def __copy__(self) -> Self:
        return copy.deepcopy(self)  # A copy has its own connections, and is closed apart.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def collection(self, name: str) -> Collection:
        """A handle on a collection or alias. It makes no call, so a wrong name fails on use."""
        return Collection(self._inner.collection(name))

    create_collection = _opening(AsyncClient.create_collection, Collection)
    list_collections = _blocking(AsyncClient.list_collections)
    drop_collection = _blocking(AsyncClient.drop_collection)
    set_alias = _blocking(AsyncClient.set_alias)
    list_aliases = _blocking(AsyncClient.list_aliases)
    drop_alias = _blocking(AsyncClient.drop_alias)
    restore = _opening(AsyncClient.restore, Collection)
    session = _opening(AsyncClient.session, Session)
    close = _blocking(AsyncClient.close)
