import asyncio
import uuid

import numpy as np
import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.indexing import InMemoryRecordManager, index
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_tests.integration_tests.vectorstores import VectorStoreIntegrationTests

from nearfold.client import FailedPreconditionError, InvalidArgumentError
from nearfold.client.langchain import NearfoldVectorStore
from tests.client.test_inputs import Tensor


class Angles(Embeddings):
    """A text's vector is the unit vector at the angle, in degrees, that the text begins with."""

    def embed_query(self, text):
        first = text.split()[0]
        angle = np.radians(int(first) if first.isdecimal() else 0)
        return [float(np.cos(angle)), float(np.sin(angle))]

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))


ANGLES = Angles()
TEXTS = ["0 wing", "2 wing", "5 flap", "40 rudder", "60 shock waves", "170 tail"]
METADATAS = [{"n": n, "odd": n % 2 == 1} for n in range(6)]


@pytest.fixture
def make(server, nf):
    names = []

    def store(embedding=ANGLES, texts=TEXTS, **settings):
        names.append(uuid.uuid4().hex)
        return NearfoldVectorStore.from_texts(
            texts,
            embedding,
            METADATAS[: len(texts)],
            collection=names[-1],
            address=server.address,
            **settings,
        )

    yield store
    for name in names:
        nf.drop_collection(name)


class TestStandardSuite(VectorStoreIntegrationTests):
    @pytest.fixture(params=[False, True], ids=["vectors", "hybrid"])
    def vectorstore(self, make, request):
        return make(self.get_embeddings(), [], hybrid=request.param)


def numbers(store, method, *arguments, **options):
    """Which documents a method finds. Its asyncio form must find the same."""
    found = getattr(store, method)(*arguments, **options)
    assert asyncio.run(getattr(store, f"a{method}")(*arguments, **options)) == found
    return [document.metadata["n"] for document in found]


def test_metadatas_may_be_a_column_with_gaps(make):
    store = make(texts=[])
    ids = store.add_texts(["a", "b"], np.array([None, {"n": 1}]))
    assert [document.metadata for document in store.get_by_ids(ids)] == [{}, {"n": 1}]


def test_mmr_takes_a_tensor(make):
    query = Tensor([1, 0])
    assert numbers(make(), "max_marginal_relevance_search_by_vector", query, 2, 6, 0.1) == [0, 5]


def test_filters_and_search_options_apply(make):
    store = make()
    assert numbers(store, "similarity_search", "0", filter={"odd": True}) == [1, 3, 5]
    assert numbers(store, "similarity_search", "0", group_by="odd") == [0, 1]
    assert numbers(store, "similarity_search_by_vector", [-1, 0], 1, filter={"n": {"$lt": 5}}) == [
        4
    ]
    assert numbers(store.as_retriever(search_kwargs={"filter": {"n": 2}}), "invoke", "0") == [2]
    with pytest.raises(TypeError, match="filters"):
        store.similarity_search("0", filters={"odd": True})


@pytest.mark.parametrize(("fetch_k", "weight"), [(4, 0.2), (6, 0.2), (6, 1)])
def test_mmr_picks_what_langchain_s_own_store_does(make, fetch_k, weight):
    reference = InMemoryVectorStore.from_texts(TEXTS, ANGLES, METADATAS)
    search = "max_marginal_relevance_search", "3", 3, fetch_k, weight
    store = make()
    assert numbers(store, *search) == numbers(reference, *search)
    assert numbers(store, *search, filter={"n": 99}) == []


def test_a_hybrid_search_also_finds_by_words(make):
    store = make(hybrid=True)
    assert 4 in numbers(store, "similarity_search", "1 shock wave", 2)
    assert 4 not in numbers(store, "similarity_search", "1 shock wave", 2, hybrid=False)
    assert 4 in numbers(store, "max_marginal_relevance_search", "1 shock wave", 2, 2)
    assert 4 not in numbers(store, "similarity_search", "1 shock wave", filter={"odd": True})
    distances = {doc.page_content: d for doc, d in store.similarity_search_with_score("a shock")}
    assert distances["60 shock waves"] == pytest.approx(0.5)


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
def test_relevance_falls_from_1_and_stays_above_0(make, server, metric):
    reopened = NearfoldVectorStore(
        make(metric=metric).collection.name, ANGLES, address=server.address
    )
    scores = [score for _, score in reopened.similarity_search_with_relevance_scores("0", 6)]
    assert scores == sorted(scores, reverse=True)
    assert (scores[0], scores[4]) == pytest.approx((1, 0.5))
    assert scores[5] >= 0


def test_a_delete_needs_ids_or_a_filter(make):
    store = make()
    with pytest.raises(InvalidArgumentError, match="ids or a filter"):
        store.delete()
    store.delete(filter={"odd": True})
    asyncio.run(store.adelete(filter={"n": 0}))
    assert numbers(store, "similarity_search", "0") == [2, 4]


def test_langchain_s_indexing_keeps_it_in_step_with_a_source(make):
    store, records = make(texts=[]), InMemoryRecordManager("test")
    for texts in TEXTS[:3], TEXTS[2:4]:
        index(map(Document, texts), records, store, cleanup="full", key_encoder="sha256")
    assert [each.page_content for each in store.similarity_search("0")] == TEXTS[2:4]


def test_a_collection_that_was_filled_elsewhere_is_read_by_its_text_field(create, server):
    (items := create(2)).upsert("a", [1, 0], {"body": "words", "year": 2020})
    store = NearfoldVectorStore(items.name, ANGLES, address=server.address, text_field="body")
    assert store.similarity_search("0") == [Document("words", id="a", metadata={"year": 2020})]
    with pytest.raises(FailedPreconditionError, match='"a" has no text in "page_content"'):
        NearfoldVectorStore(items.name, ANGLES, address=server.address).similarity_search("0")


@pytest.mark.parametrize(
    ("said", "texts", "given"),
    [
        ("one string", "words", {}),
        ("2 texts but 1 ids", ["a", "b"], {"ids": ["a"]}),
        ("1 texts but 2 metadatas", ["a"], {"metadatas": [{}, {}]}),
        ("ids is 'xy'", ["a", "b"], {"ids": "xy"}),
        ("metadatas is {", ["a"], {"metadatas": {"n": 1}}),
        ("the metadata of document 1 is 5", ["a", "b"], {"metadatas": [{}, 5]}),
        ("the text of document 1 is nan", ["a", float("nan")], {}),
        ('document 0 has "page_content"', ["a"], {"metadatas": [{"page_content": "b"}]}),
    ],
)
def test_documents_that_would_lose_something_are_refused(make, said, texts, given):
    store = make(texts=[])
    with pytest.raises(InvalidArgumentError, match=said):
        store.add_texts(texts, **given)
    assert store.collection.count() == 0
