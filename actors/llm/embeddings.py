"""OpenAI's embeddings API. Only a daemon with --embed-url imports this, and so numpy."""

import base64
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager

import msgspec
import numpy as np
from msgspec import Struct

from recentd.actors.llm.apis import base_url, openai_headers
from recentd.actors.llm.endpoint import Endpoint
from recentd.actors.llm.errors import EndpointFault

MAX_DIMENSIONS = 8_192


class _Embedding(Struct):
    embedding: str | list[float]  # some servers ignore `encoding_format`
    index: int = 0


class _Reply(Struct):
    data: list[_Embedding]


class OpenAIEmbeddings:
    def __init__(self, endpoint: Endpoint, model: str) -> None:
        self._endpoint = endpoint
        self.model = model

    async def embed(self, texts: Sequence[str]) -> list[bytes]:
        """A signed byte for each dimension. One request, with no deadline of its own. Raises ModelError."""
        payload = {"model": self.model, "input": texts, "encoding_format": "base64"}
        body = await self._endpoint.post(payload, MAX_DIMENSIONS * len(texts))
        try:
            data = sorted(msgspec.convert(body, _Reply).data, key=lambda item: item.index)
            vectors = np.array([_floats(item.embedding) for item in data], np.float64)
        except ValueError:
            vectors = np.empty(0)
        if len(vectors) != len(texts) or not 0 < vectors.shape[1] <= MAX_DIMENSIONS or not np.isfinite(vectors).all():
            raise EndpointFault("the reply does not have one embedding for each text; check --embed-url")
        largest = np.abs(vectors).max(axis=1, keepdims=True)
        return [row.tobytes() for row in np.rint(vectors / np.where(largest, largest, 1) * 127).astype(np.int8)]


@asynccontextmanager
async def open_embeddings(address: str, model: str, key: str | None) -> AsyncIterator[OpenAIEmbeddings]:
    """Raises StartupError for settings that cannot work."""
    base = base_url(address, key, "embed")
    path = base.path.rstrip("/").removesuffix("/embeddings") + "/embeddings"
    async with aclosing(Endpoint(base.copy_with(path=path, fragment=None), openai_headers(path, key))) as endpoint:
        yield OpenAIEmbeddings(endpoint, model)


def _floats(embedding: str | list[float]) -> object:
    return np.frombuffer(base64.b64decode(embedding), "<f4") if isinstance(embedding, str) else embedding
