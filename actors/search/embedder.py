"""Search by meaning: the background task that embeds messages, and the short wait for a query's own vector."""

import random
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from functools import partial
from itertools import islice
from typing import Protocol

import trio

from recentd.actors.compaction.backoff import after_endpoint_fault
from recentd.actors.config import Config, StartupError
from recentd.actors.llm.errors import EndpointFault, InputFault, ModelError
from recentd.actors.runtime import threads
from recentd.actors.runtime.events import Monitor, log
from recentd.actors.search.embedded_text import read_passages, sent_text
from recentd.actors.writer.actor import Writer
from recentd.protocol.errors import StorageFailed, Unavailable
from recentd.storage.changes import VectorBatch
from recentd.storage.records import BreakerState
from recentd.storage.search.corpus import Corpus
from recentd.storage.search.ranking import Scores
from recentd.storage.search.records import VectorBlock
from recentd.storage.store import Store

QUERY_SECONDS = 0.5  # then the query goes by words alone
BATCH_SECONDS = 60.0
BATCH_TEXTS = 32
REST_SECONDS = 0.5
MAX_REQUESTS = 32  # at once

_PROBE = "Hello."
_MIN_CHARS = 200  # a refused text is halved down to this


class Embeddings(Protocol):
    model: str

    async def embed(self, texts: Sequence[str]) -> list[bytes]: ...


@asynccontextmanager
async def open_embeddings(config: Config) -> AsyncIterator[Embeddings | None]:
    """The endpoint that `config` asks for, if any. Raises StartupError for settings that cannot work."""
    if not (config.embed_url or config.embed_model):
        yield None
        return
    if not (config.embed_url and config.embed_model):
        raise StartupError("--embed-url and --embed-model need each other: the server, and the name of its model")
    try:
        from recentd.actors.llm import embeddings
    except ImportError:
        raise StartupError("--embed-url needs numpy: pip install 'recentd[embeddings]'") from None
    async with embeddings.open_embeddings(config.embed_url, config.embed_model, config.embed_api_key) as api:
        yield api


class Embedder:
    """The store says what is embedded already, so a restart or another model needs only a pass over it."""

    def __init__(self, api: Embeddings, store: Store, writer: Writer, monitor: Monitor) -> None:
        self._api = api
        self._store = store
        self._writer = writer
        self._counters = monitor.counters
        self._counters |= {"embedded_messages": 0, "failed_embeddings": 0}
        self._breaker = BreakerState()
        self._connections = trio.CapacityLimiter(MAX_REQUESTS)
        self._width = 0  # of the vectors, once a reply has shown it
        self._behind: dict[int, None] = {}  # conversations, in the order of their turns
        self._scanned: int | None = 0  # the id that the pass over the store has reached

    @property
    def _model(self) -> str:
        """A server can put another model behind the same name, which shows if the width changes."""
        return f"{self._api.model} {self._width}"

    @property
    def _paused(self) -> bool:
        return bool(self._breaker.failures) and trio.current_time() < self._breaker.retry_at

    def note(self, conversation: int) -> None:
        self._behind[conversation] = None

    async def similarity(self, corpus: Corpus, query: str, speakers: Collection[str]) -> Scores:
        """Empty if the endpoint is slow or down."""
        from recentd.storage.search.similarity import similarity

        if self._paused or not corpus.members or not (text := sent_text(query, speakers)):
            return {}
        try:
            [vector] = await self._request([text], QUERY_SECONDS)
        except ModelError:
            return {}
        return await threads.search(partial(similarity, corpus, self._model, vector))

    async def run(self) -> None:
        while True:
            try:
                while not self._paused and (self._behind or self._scanned is not None):
                    await self._step()
            except (EndpointFault, StorageFailed, Unavailable):
                pass  # these are logged where they arise
            except Exception:
                log.exception("background embedding failed")
            await trio.sleep(REST_SECONDS)

    async def _step(self) -> None:
        if not self._width:
            await self._request([_PROBE], BATCH_SECONDS)
        if self._scanned is not None and len(self._behind) < BATCH_TEXTS:
            after = self._scanned
            heads = await threads.read(partial(self._store.heads, after, BATCH_TEXTS))
            self._behind |= dict.fromkeys(head.id for head in heads)
            if self._scanned == after:
                self._scanned = heads[-1].id if heads else None
        turn = list(islice(self._behind, BATCH_TEXTS))
        for conversation in turn:
            del self._behind[conversation]
        try:
            turn = await self._embed_next(turn)
        finally:
            self._behind |= dict.fromkeys(turn)

    async def _embed_next(self, conversations: list[int]) -> list[int]:
        """Embeds one batch, and returns the conversations that need another."""
        model = self._model
        passages, more = await threads.search(partial(read_passages, self._store, model, conversations, BATCH_TEXTS))
        texts = list(dict.fromkeys(text for passage in passages for text in passage.texts if text))
        vectors = dict(zip(texts, await self._embed(texts), strict=True)) if texts else {}
        if self._model != model:
            return conversations
        for passage in passages:
            conversation, epoch, *_ = passage.source
            body = b"".join(vectors.get(text) or bytes(self._width) for text in passage.texts)
            block = VectorBlock(conversation, passage.first, passage.last, body)
            if await self._writer.commit(VectorBatch(epoch, model, block)):
                self._counters["embedded_messages"] += len(passage.texts)
            else:
                more.append(conversation)
        return more

    async def _embed(self, texts: list[str]) -> list[bytes]:
        """A text that the server refuses, however short, gets no vector, so that it holds up no other."""
        try:
            return await self._request(texts, BATCH_SECONDS)
        except InputFault:
            if half := len(texts) // 2:
                return await self._embed(texts[:half]) + await self._embed(texts[half:])
            if len(texts[0]) > _MIN_CHARS:
                return await self._embed([texts[0][: len(texts[0]) // 2]])
            await self._request([_PROBE], BATCH_SECONDS)  # in case it refuses everything
            return [b""]

    async def _request(self, texts: list[str], seconds: float) -> list[bytes]:
        before = self._breaker
        try:
            with trio.move_on_after(seconds) as waiting:
                async with self._connections:
                    vectors = await self._api.embed(texts)
            if waiting.cancelled_caught:
                raise EndpointFault(f"no reply came in {seconds:g} s")
        except ModelError as error:
            if isinstance(error, InputFault) and texts != [_PROBE]:
                raise
            fault = error if isinstance(error, EndpointFault) else EndpointFault(str(error))
            self._note_fault(fault, new=self._breaker is before)
            raise fault from None
        if self._breaker.failures:
            log.info("the embeddings endpoint answers again")
            self._breaker = BreakerState()
        if len(vectors[0]) != self._width:
            self._width, self._scanned = len(vectors[0]), 0
        return vectors

    def _note_fault(self, fault: EndpointFault, *, new: bool) -> None:
        # The advice in a fault names the summariser's options.
        error = str(fault).replace(" and --llm-api", "").replace("--llm-", "--embed-").replace("_LLM_", "_EMBED_")
        if not self._breaker.failures:
            log.warning("cannot embed; searching by words", extra={"fields": {"error": error}})
        self._counters["failed_embeddings"] += 1
        now, jitter = trio.current_time(), random.random()
        self._breaker = after_endpoint_fault(self._breaker, error, fault.retry_after, now, jitter, new=new)
