"""Ollama: chat messages whose calls may lack ids, and whose pictures stand beside `content`, in base64."""

# ruff: noqa: RUF012  (Shape declares these tables as class variables)

from collections.abc import Sequence
from typing import Any

from recentd.protocol.messages.reading import Call, Media, Message, Reading, as_text, part_type
from recentd.protocol.messages.shape import INTERRUPTED, Part, Shape

_IMAGE = "ollama_image"  # the type of part that holds a picture on its way to `user_message`


class Ollama(Shape):
    """`openai_chat.Chat` reads its calls and results."""

    fields = ("images",)
    ids_optional = True
    field_kinds = {"images": "media"}

    def read_field(self, field: str, value: Any, reading: Reading) -> bool:
        if not isinstance(value, list) or not all(isinstance(image, str) for image in value):
            return False
        reading.media += [Media("image", {"type": _IMAGE, "data": image}) for image in value]
        return True

    def answers_in(self, shape: Shape) -> bool:
        return "tool" in shape.result_roles

    def missing_result(self, call: Call) -> Message:
        result = {"role": "tool", "tool_name": call.name, "content": INTERRUPTED}
        return result | {"tool_call_id": call.id} if call.id else result

    def requires(self, part: Part) -> bool:
        return part_type(part) == _IMAGE

    def user_message(self, pieces: Sequence[str | Part]) -> Message:
        images = [as_text(piece.get("data")) for piece in pieces if isinstance(piece, dict) and self.requires(piece)]
        message = super().user_message([piece for piece in pieces if part_type(piece) != _IMAGE])
        return message | {"images": images} if images else message


OLLAMA = Ollama()
