"""The interface between one provider's messages and the rest of recentd."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from recentd.protocol.messages.reading import Call, Message, Reading, part_type

if TYPE_CHECKING:
    from recentd.protocol.messages.shortening import Shortener

Part = dict[str, Any]
PartKind = Literal[
    "text",
    "media",
    "call",  # pairs with a result; its arguments can be shortened
    "result",
    "thinking",  # signed: whole, or left out
    "hosted call",  # pairs with a result in a message of the model; both are counted whole and quoted
    "hosted result",
    "record",  # counted whole, quoted and shortened, as an unknown block is
    "fixed",  # never shortened
    "setting",  # never shortened, and lasts
]
# What a field holds: text or parts; a list of calls; one call; a call's arguments, as a value or as JSON text that
# must stay valid; any value with text in it; or media that stand beside the content.
FieldKind = Literal["content", "calls", "call", "arguments", "json", "text", "media"]

INTERRUPTED = "[interrupted: this call got no result]"
ORPHAN_HEADING = "[Result of an earlier tool call]"
THINKING_OMITTED = "[thinking omitted]"


class Effect(NamedTuple):
    """A change that lasts. It is superseded once later ones have set all of its `keys`."""

    keys: Collection[str]
    messages: Sequence[Message]  # the least that makes the change, valid without the conversation around it
    leads: bool = False  # the provider ignores what comes before it


class Shape:
    """The defaults describe a plain `{role, content}` message. A shape overrides what differs, and has one instance.

    A shape either recognises whole messages and reads them itself, or adds roles, fields and types of part to the
    plain message. One message may use the additions of several shapes, so each call and result names its own shape.
    No method changes a message that it is given.
    """

    @property
    def name(self) -> str:
        """Stored with the opening, so it must not change."""
        return "" if self is PLAIN else type(self).__name__

    # Recognise and read

    result_roles: ClassVar[Mapping[str, str]] = {}  # roles of result messages, each with the field that names the call
    fields: ClassVar[Collection[str]] = ()  # given to `read_field`, unless empty
    part_kinds: ClassVar[Mapping[str, PartKind]] = {}  # by type; given to `read_part`
    parts_field = "content"

    def recognises(self, message: Message) -> bool:
        """Whether this shape reads and shortens the whole of `message`. Never asked about a role with text alone."""
        return False

    def read(self, message: Message) -> Reading:
        """Reads a message that this shape recognises, or raises BadRequest."""
        raise NotImplementedError

    def kind_of(self, part: object) -> PartKind | None:
        return self.part_kinds.get(part_type(part))

    def read_field(self, field: str, value: Any, reading: Reading) -> bool:
        """Adds a field to `reading`. False leaves it to the common reading."""
        return False

    def read_part(self, part: Part, reading: Reading) -> bool:
        """Adds a part to `reading`. False leaves it to the common reading."""
        return False

    # Pairing rules

    results_in_user_message = False  # all results of a round are parts of one user message, before any text
    calls_span_messages = False  # more messages of the model's turn may come between a call and its result
    ids_optional = False  # a call or result without an id pairs by its tool's name, or else in order

    def answers_in(self, shape: "Shape") -> bool:
        """Whether the results of this shape's calls are read by `shape`."""
        return shape is self

    # Repair

    omitted_reasoning: ClassVar[Message | None] = None  # what `without_reasoning` puts in the place of reasoning

    def missing_result(self, call: Call) -> dict[str, Any]:
        """The message, or part of a user message, that answers a call which got no result."""
        raise NotImplementedError

    def orphan_result(self, result: dict[str, Any], text: str, reading: Reading) -> list[str | Part]:
        """A result without a call, as pieces of a user message. `reading` is of the message that held it."""
        return [text + "".join(f"{media.placeholder}\n" for media in reading.media)]

    def mended(self, messages: Sequence[Message], lost: Collection[str]) -> dict[int, list[Message]]:
        """Replacements, by index, that make a group valid though the links with these ids have lost their other end."""
        return {}

    def without_reasoning(self, turn: Sequence[Message]) -> list[Message] | None:
        """A turn of the model without its reasoning messages. None if it has none, or is invalid without them."""
        return None

    def unlinked(self, turn: Sequence[Message], omitted: bool) -> dict[int, Message]:
        """Replacements, by index, for the messages of a turn that may still refer to omitted reasoning.

        `omitted` says that reasoning which came before `turn` is omitted.
        """
        return {}

    # Carry on what lasts

    def effects(self, messages: Sequence[Message]) -> Iterable[Effect]:
        """The lasting changes that `messages`, of any shapes, make in this one."""
        return ()

    def joined(self, messages: list[Message]) -> list[Message]:
        """The messages of several effects, in a form that is valid after a user's message."""
        return messages

    # Shorten

    field_kinds: ClassVar[Mapping[str, FieldKind]] = {"content": "content"}  # the fields that can be cut, at any depth
    uncut_types: ClassVar[Collection[str]] = ()  # messages that the provider takes whole or not at all

    def shortened(self, message: Message, shortener: "Shortener") -> Message:
        return shortener.fields(message)

    def shortened_part(self, part: Part, shortener: "Shortener") -> Part:
        """A call or a result."""
        return shortener.fields(part)

    def text_part(self, text: str, replaced_types: Collection[str]) -> Part | None:
        """The one text part that replaces parts of these types. None unless they call for a type of this shape."""
        return None

    # Write the opening

    def requires(self, part: Part) -> bool:
        """Whether a user message that holds `part` must be written by this shape."""
        return False

    def user_text(self, text: str) -> Part:
        return {"type": "text", "text": text}

    def assistant_message(self, text: str) -> Message:
        return {"role": "assistant", "content": text}

    def user_message(self, pieces: Sequence[str | Part]) -> Message:
        texts = [piece for piece in pieces if isinstance(piece, str)]
        if len(texts) == len(pieces):
            return {"role": "user", "content": "".join(texts)}
        parts = [self.user_text(piece) if isinstance(piece, str) else piece for piece in pieces if piece]
        content = [part | self.user_text(part.get("text", "")) if part_type(part) == "text" else part for part in parts]
        return {"role": "user", "content": content}


PLAIN = Shape()
HOSTED = Shape()  # of the calls and results of tools that the provider runs itself, which are quoted but never paired
