"""What Gemini and Bedrock share: content is always a list, and a part has no `type`, since its field tells."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from recentd.protocol.messages.reading import (
    Media,
    Message,
    Reading,
    Role,
    as_text,
    mapped,
    part_type,
    read_block,
    read_other_fields,
)
from recentd.protocol.messages.shape import Part, PartKind, Shape

if TYPE_CHECKING:
    from recentd.protocol.messages.shortening import Shortener


class Untyped(Shape):
    results_in_user_message = True
    roles: ClassVar[Mapping[str, Role]]
    assistant_role: ClassVar[str]
    kinds_by_field: ClassVar[Mapping[str, PartKind]]

    def field_of(self, part: object) -> str:
        """The field that says what `part` is; empty for an unknown part."""
        if isinstance(part, dict) and "type" not in part:
            for field, value in part.items():
                if value is not None and field in self.kinds_by_field:
                    return str(field)
        return ""

    def kind_of(self, part: object) -> PartKind | None:
        return self.kinds_by_field.get(self.field_of(part))

    # What each of the two must say about the body of a part, which is the value of its field.

    def read_call(self, field: str, body: Part, reading: Reading) -> None:
        raise NotImplementedError

    def read_result(self, body: Part, reading: Reading) -> None:
        raise NotImplementedError

    def media(self, field: str, part: Part) -> Media:
        raise NotImplementedError

    def shortened_body(self, body: Part, shortener: "Shortener") -> Part:
        """Of a call or a result."""
        raise NotImplementedError

    def read(self, message: Message) -> Reading:
        reading = Reading(self.roles[message.get("role") or "user"])
        parts = message[self.parts_field]
        reading.text = self.read_parts(parts, reading)
        if reading.results and all(self.kind_of(part) in ("result", "fixed") for part in parts):
            reading.role = "tool"
        read_other_fields(message, ("role", self.parts_field), reading)
        return reading

    def read_parts(self, parts: Sequence[Any], reading: Reading, *, in_result: bool = False) -> str:
        """Returns their text, and adds all else in them to `reading`."""
        texts = []
        for part in parts:
            field, kind = self.field_of(part), self.kind_of(part)
            if kind == "text":
                texts.append(as_text(part[field]))
            elif kind == "media":
                reading.media.append(self.media(field, part))
                continue
            elif kind == "call" and reading.role == "assistant" and not in_result:
                self.read_call(field, mapped(part[field]), reading)
            elif kind == "result" and reading.role == "user" and not in_result:
                self.read_result(mapped(part[field]), reading)
            else:
                reading.signed |= kind == "thinking"
                if kind == "fixed":
                    read_other_fields(part, (), reading)
                else:
                    read_block(part, reading, in_result=in_result)
                continue
            read_other_fields({name: value for name, value in part.items() if value is not None}, (field,), reading)
        return "\n".join(texts)

    def shortened(self, message: Message, shortener: "Shortener") -> Message:
        parts = self.shortened_parts(message[self.parts_field], shortener)
        return shortener.fields(message | {self.parts_field: []}) | {self.parts_field: parts}

    def shortened_parts(self, parts: Sequence[Any], shortener: "Shortener") -> list[Any]:
        short: list[Any] = []
        for part in parts:
            field, kind = self.field_of(part), self.kind_of(part)
            if kind == "text":
                part = part | {field: shortener.arguments(part[field])}
            elif kind in ("call", "result"):
                part = part | {field: self.shortened_body(mapped(part[field]), shortener)}
            elif kind == "media" and shortener.bare:
                part = self.user_text(f"[{self.media(field, part).kind} left out]")
            elif kind in (None, "record"):
                part = shortener.strings(part)
            short.append(part)
        return short

    def requires(self, part: Part) -> bool:
        return self.kind_of(part) in ("media", "result")

    def user_text(self, text: str) -> Part:
        return {"text": text}

    def assistant_message(self, text: str) -> Message:
        return {"role": self.assistant_role, self.parts_field: [self.user_text(text)]}

    def user_message(self, pieces: Sequence[str | Part]) -> Message:
        pieces = [as_text(mapped(piece).get("text")) if part_type(piece) == "text" else piece for piece in pieces]
        parts = [self.user_text(piece) if isinstance(piece, str) else piece for piece in pieces if piece]
        return {"role": "user", self.parts_field: parts}
