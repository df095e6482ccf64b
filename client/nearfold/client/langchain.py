"""A LangChain vector store. See docs/langchain.md."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self
from uuid import uuid4

from nearfold.client.blocking import Client
from nearfold.client.client import DEFAULT_ADDRESS, AsyncClient
from nearfold.client.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from nearfold.client.inputs import Payload, Where, as_float32, as_numbers, as_text, id_of, invalid
from nearfold.client.results import Hits, Item
from nearfold.rules import quoted

try:
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_core.vectorstores import VectorStore
    from langchain_core.vectorstores.utils import maximal_marginal_relevance
except ModuleNotFoundError as error:
    error.add_note("NearfoldVectorStore needs the extra `langchain`, which is langchain-core")
    raise

_Scored = list[tuple[Document, float]]

_RELEVANCE: dict[str, Callable[[float], float]] = {
    "cosine": lambda distance: 1 - distance,
    "dot": lambda distance: -distance,
    "l2": lambda distance: 1 / (1 + distance),
}


class NearfoldVectorStore(VectorStore):
    """Documents in a collection. Each payload is a document's metadata, with its text added.

    Every search takes `filter`, `hybrid`, and the options of `Collection.search`.
    """

    def __init__(
        self,
        collection: str,
        embedding: Embeddings,
        *,
        address: str = DEFAULT_ADDRESS,
        text_field: str = "page_content",
        hybrid: bool = False,
        metric: str = "cosine",
        language: str | None = None,
        **connection: Any,
    ) -> None:
        """Opens a collection or alias, or creates it with `metric` and `language`.

        `text_field` is the payload field that holds a document's text. With `hybrid`, searches go
        by the query's words as well as its vector. Other keywords are those of `Client`.
        """
        self._embedding, self._text_field, self._hybrid = embedding, text_field, hybrid
        self.client = Client(address, **connection)
        self.async_client = AsyncClient(address, **connection)
        self.collection = self.client.collection(collection)
        self.async_collection = self.async_client.collection(collection)
        try:
            metric = self.collection.info().metric
        except NotFoundError:
            dim = len(embedding.embed_query("dimensions"))
            self.client.create_collection(
                collection, dim, metric, text_fields=[text_field], language=language, exist_ok=True
            )
        self._metric = metric

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        collection: str = "langchain",
        **settings: Any,
    ) -> Self:
        """Opens or creates the collection, and adds the texts to it."""
        store = cls(collection, embedding, **settings)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: Sequence[Payload] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        batch_size: int | None = None,
        **options: Any,
    ) -> list[str]:
        """Stores texts, and returns their ids. A text without an id gets a random one.

        `options` are those of `Collection.upsert`, which needs no `batch_size`.
        """
        texts, names, payloads = self._items(texts, metadatas, ids)
        if texts:
            vectors = self._embedding.embed_documents(texts)
            self.collection.upsert(names, vectors, payloads, **options)
        return names

    async def aadd_texts(
        self,
        texts: Iterable[str],
        metadatas: Sequence[Payload] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        batch_size: int | None = None,
        **options: Any,
    ) -> list[str]:
        texts, names, payloads = self._items(texts, metadatas, ids)
        if texts:
            vectors = await self._embedding.aembed_documents(texts)
            await self.async_collection.upsert(names, vectors, payloads, **options)
        return names

    def delete(  # type: ignore[override]  # A misspelt keyword must not widen a delete.
        self, ids: list[str] | None = None, *, filter: Where | None = None
    ) -> bool:
        """Deletes by id or by filter. With neither it raises, rather than delete everything."""
        self.collection.delete(ids, where=filter)
        return True

    async def adelete(  # type: ignore[override]
        self, ids: list[str] | None = None, *, filter: Where | None = None
    ) -> bool:
        await self.async_collection.delete(ids, where=filter)
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return self._documents(self.collection.get(ids, with_vectors=False))

    async def aget_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return self._documents(await self.async_collection.get(ids, with_vectors=False))

    def similarity_search(self, query: str, k: int = 4, **options: Any) -> list[Document]:
        return [document for document, _ in self.similarity_search_with_score(query, k, **options)]

    async def asimilarity_search(self, query: str, k: int = 4, **options: Any) -> list[Document]:
        scored = await self.asimilarity_search_with_score(query, k, **options)
        return [document for document, _ in scored]

    def similarity_search_with_score(self, query: str, k: int = 4, **options: Any) -> _Scored:
        """Documents with their distances from the query's vector. Smaller is closer."""
        vector = self._embedding.embed_query(query)
        return self._scored(self.collection.search(vector, k, **self._options(query, **options)))

    async def asimilarity_search_with_score(
        self, query: str, k: int = 4, **options: Any
    ) -> _Scored:
        vector = await self._embedding.aembed_query(query)
        hits = await self.async_collection.search(vector, k, **self._options(query, **options))
        return self._scored(hits)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **options: Any
    ) -> list[Document]:
        return self._documents(self.collection.search(embedding, k, **self._options(**options)))

    async def asimilarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **options: Any
    ) -> list[Document]:
        hits = await self.async_collection.search(embedding, k, **self._options(**options))
        return self._documents(hits)

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **options: Any
    ) -> list[Document]:
        vector = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(
            vector, k, fetch_k, lambda_mult, query=query, **options
        )

    async def amax_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **options: Any
    ) -> list[Document]:
        vector = await self._embedding.aembed_query(query)
        return await self.amax_marginal_relevance_search_by_vector(
            vector, k, fetch_k, lambda_mult, query=query, **options
        )

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        **options: Any,
    ) -> list[Document]:
        options = self._options(with_vectors=True, **options)
        hits = self.collection.search(embedding, max(k, fetch_k), **options)
        return self._diverse(hits, embedding, k, lambda_mult)

    async def amax_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        **options: Any,
    ) -> list[Document]:
        options = self._options(with_vectors=True, **options)
        hits = await self.async_collection.search(embedding, max(k, fetch_k), **options)
        return self._diverse(hits, embedding, k, lambda_mult)

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        relevance = _RELEVANCE[self._metric]
        return lambda distance: min(max(relevance(distance), 0.0), 1.0)

    def _items(
        self,
        texts: Iterable[str],
        metadatas: Sequence[Payload] | None,
        ids: Sequence[str | None] | None,
    ) -> tuple[list[str], list[str], list[Payload]]:
        """Each document's text, id and payload. It checks them before any is embedded."""
        if isinstance(texts, str):
            raise InvalidArgumentError("texts is one string; give a list of them")
        texts = [as_text(f"the text of document {row}", text) for row, text in enumerate(texts)]
        for name, given in ("metadatas", metadatas), ("ids", ids):
            if isinstance(given, str | Mapping):
                raise invalid(name, given, "a list with one for each text")
            if given is not None and len(given) != len(texts):
                raise InvalidArgumentError(f"there are {len(texts)} texts but {len(given)} {name}")
        given_ids = [None] * len(texts) if ids is None else ids
        names = [id_of(uuid4() if each is None else each) for each in given_ids]
        payloads: list[Payload] = []
        given_metadatas = [None] * len(texts) if metadatas is None else metadatas
        for row, (text, own) in enumerate(zip(texts, given_metadatas, strict=True)):
            if not isinstance(metadata := {} if own is None else own, Mapping):
                raise invalid(f"the metadata of document {row}", own, "a dictionary")
            if self._text_field in metadata:
                raise InvalidArgumentError(
                    f"the metadata of document {row} has {quoted(self._text_field)}, where its text"
                    " is to go; rename that, or give the store another text_field"
                )
            payloads.append({self._text_field: text, **metadata})
        return texts, names, payloads

    def _options(
        self,
        query: str | None = None,
        *,
        filter: Where | None = None,
        hybrid: bool | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """The keywords of `Collection.search` that stand for LangChain's."""
        if filter is not None:
            if options.get("where") is not None:
                raise InvalidArgumentError("give either filter or where")
            options["where"] = filter
        if query and (self._hybrid if hybrid is None else hybrid):
            options["text"] = query
        return options

    def _documents(self, items: Iterable[Item]) -> list[Document]:
        documents = []
        for item in items:
            metadata = dict(item.payload or {})
            if not isinstance(text := metadata.pop(self._text_field, None), str):
                raise FailedPreconditionError(
                    f"item {quoted(item.id)} has no text in {quoted(self._text_field)};"
                    " give the store the text_field that holds it"
                )
            documents.append(Document(text, id=item.id, metadata=metadata))
        return documents

    def _scored(self, hits: Hits) -> _Scored:
        return list(zip(self._documents(hits), hits.distances.tolist(), strict=True))

    def _diverse(self, hits: Hits, query: list[float], k: int, weight: float) -> list[Document]:
        vectors: list[Any] = [hit.vector for hit in hits]
        picks = maximal_marginal_relevance(
            as_float32(as_numbers(query, "a vector")), vectors, weight, k
        )
        return self._documents(hits[pick] for pick in picks)
