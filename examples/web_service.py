"""A "more like this" web service that learns from thumbs up and down.

    NEARFOLD_COLLECTION=NAME uvicorn --app-dir examples web_service:app

Nearfold holds the sessions, so any number of these processes can serve the same visitor.
"""

import os
from contextlib import asynccontextmanager
from datetime import timedelta

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from nearfold.client import (
    AsyncClient,
    AsyncSession,
    InvalidArgumentError,
    NearfoldError,
    NotFoundError,
)

nf = AsyncClient(os.environ.get("NEARFOLD_SERVER", "127.0.0.1:7450"), connections=4, timeout=5)
collection = nf.collection(os.environ["NEARFOLD_COLLECTION"])


@asynccontextmanager
async def lifespan(_: FastAPI):
    async with nf:
        yield


app = FastAPI(lifespan=lifespan)


class Start(BaseModel):
    like: str


class Thumbs(BaseModel):
    up: list[str] = []
    down: list[str] = []


def page_of(session: AsyncSession) -> dict:
    items = [{"id": h.id, "relevance": h.relevance, "details": h.payload} for h in session.page]
    return {"search": session.id, "round": session.round, "items": items}


@app.post("/searches")
async def start(body: Start):
    return page_of(await collection.start_session(like=body.like, k=5, ttl=timedelta(hours=1)))


@app.post("/searches/{search}/thumbs")
async def refine(search: str, thumbs: Thumbs):
    session = await nf.session(search)
    await session.feedback(relevant=thumbs.up, irrelevant=thumbs.down)
    return page_of(session)


@app.exception_handler(NearfoldError)
async def failed(_: Request, error: NearfoldError):
    if isinstance(error, NotFoundError | InvalidArgumentError):
        return JSONResponse({"error": str(error)}, 404 if isinstance(error, NotFoundError) else 400)
    return JSONResponse({"error": "search is unavailable"}, 503)
