"""What the gateway must know of an API. Every part of a request that is not replaced stays the JSON that it came in."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any

import attrs
import msgspec
from msgspec import Meta, Raw

from recentd.actors.servers.http import limits
from recentd.actors.servers.http.apis.providers import Provider
from recentd.actors.servers.http.decoding import has_too_many_values
from recentd.actors.servers.http.errors import Unfittable
from recentd.protocol.gateway import History

Fields = dict[str, Raw]
Count = Annotated[int, Meta(ge=0, le=10**9)]

_NULL = Raw(b"null")


@attrs.frozen
class ModelRequest:
    history: History
    streamed: bool
    session: str | None
    _body: bytes
    _fields: Fields
    _messages_field: str

    def with_messages(self, messages: Sequence[Raw] | None) -> bytes:
        """The body to send: with None, the client's own."""
        return self._body if messages is None else msgspec.json.encode({**self._fields, self._messages_field: messages})


class Api(ABC):
    provider: Provider
    messages_field = "messages"
    fixed_fields: tuple[str, ...]  # the others that cost input tokens
    output_limit_fields: tuple[str, ...]

    def read(self, body: bytes) -> ModelRequest:
        """Raises Unfittable."""
        if has_too_many_values(body):
            raise Unfittable(f"the body is past the limit of {limits.MAX_BODY_VALUES:,} values")
        try:
            fields = msgspec.json.decode(body, type=Fields)
            fixed = [part for name in self.fixed_fields for part in _parts(fields.get(name, _NULL))]
            output_limits = [value_of(fields, name, float | None) for name in self.output_limit_fields]
            history = History(
                model=value_of(fields, "model", str | None) or "",
                fixed=fixed,
                messages=self.messages(fields),
                output_limit=int(next(filter(None, output_limits), 0)),
            )
            return ModelRequest(
                history,
                streamed=bool(value_of(fields, "stream", bool | None)),
                session=value_of(fields, "prompt_cache_key", str | None),
                body=body,
                fields=fields,
                messages_field=self.messages_field,
            )
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise Unfittable("the body is not a request of this API that can be read") from None

    def messages(self, fields: Fields) -> list[Raw]:
        messages: list[Raw] = value_of(fields, self.messages_field, list[Raw])
        return messages

    @abstractmethod
    def input_tokens(self, json: bytes) -> int | None:
        """The request's size, cached tokens included, if this reply or event gives it. May raise DecodeError.

        A provider that runs tools itself reads the request again after each, and reports the sum. That is not its size.
        """


def value_of(fields: Fields, name: str, kind: Any) -> Any:
    return msgspec.json.decode(fields.get(name, _NULL), type=kind)


def starts_with(json: Raw, character: bytes) -> bool:
    return memoryview(json)[:1] == character


def _parts(json: Raw) -> list[Raw]:
    """Each tool or system block by itself, so that one which changes does not make the others count as new."""
    if starts_with(json, b"["):
        return msgspec.json.decode(json, type=list[Raw])
    return [] if json == _NULL else [json]
