"""Messages whose effect lasts until it is changed, such as a removed tool, and what is carried on when they leave."""

from collections.abc import Sequence

from recentd.protocol.messages.editing import without_cache_marks
from recentd.protocol.messages.reading import Message
from recentd.protocol.messages.shapes import SHAPES


def carried(messages: Sequence[Message]) -> tuple[list[Message], list[Message]]:
    """What keeps the effects of `messages`: the messages to put before the opening, and those to put after it."""
    messages = [without_cache_marks(message) for message in messages]
    before: list[Message] = []
    after: list[Message] = []
    for shape in SHAPES:
        effects = list(shape.effects(messages))
        newest = {key: at for at, effect in enumerate(effects) for key in effect.keys}
        standing = [effects[at] for at in sorted(set(newest.values()))]
        before += [message for effect in standing if effect.leads for message in effect.messages]
        after += shape.joined([message for effect in standing if not effect.leads for message in effect.messages])
    return before, after
