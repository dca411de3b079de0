"""What becomes of the user's messages when they leave the window.

A request is *live* until the model's final answer to it leaves too, or the user has gone on to another. Live requests
end the opening, where the rounds that answer them follow. The others are quoted in the record.
"""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from recentd.actors.compaction.excerpts import excerpt_of, fitted_excerpts
from recentd.actors.compaction.rounds import Group, Item, asks_user, items_of
from recentd.actors.compaction.tokens import MESSAGE_FRAMING
from recentd.actors.compaction.user_words import fitted_quotes, quote_of, words_tokens
from recentd.actors.compaction.window import Window
from recentd.protocol.messages import Reading, read_packed
from recentd.protocol.messages.unfolding import unfolded
from recentd.storage.records import Entry, Excerpt, Layout, Quote


def with_user_messages(layout: Layout, window: Window, leaving: Sequence[Group], staying: Sequence[Item]) -> Layout:
    """`layout` with the user's messages in `leaving`. It keeps as much of them as the whole budget could show."""
    left = items_of(leaving)
    answered = max([layout.answered, *_final_answers([*left, *staying[:1]], len(left))])
    if has_later_request(staying):
        answered = staying[0].entry.seq - 1
    most, most_words = window.excerpt_tokens, words_tokens(window.whole_budget)
    task = layout.task
    requests = [request for request in layout.requests if request.seq > answered]
    words = [*layout.words, *quotes_of(request for request in layout.requests if request.seq <= answered)]

    clipped = {entry.seq for entry in layout.clips}
    for entry, reading, is_request in _said_by_user(leaving):
        seq = entry.seq
        whole = is_request and seq not in clipped and not (reading.results or reading.unread)
        if seq == window.settings.first_user and is_request and window.policy.keep_first_user:
            task = next(iter(fitted_excerpts([excerpt_of(seq, reading, most, whole=whole)], most)), None)
            continue
        quote = None
        if reading.text.strip():
            only_text = whole and reading == Reading("user", text=reading.text)
            tokens = entry.tokens - MESSAGE_FRAMING if only_text else None
            quote = quote_of(seq, reading.name, reading.text, most_words, tokens, whole=whole and not reading.media)
        if is_request and seq > answered:
            requests.append(replace(excerpt_of(seq, reading, most, whole=whole), quote=quote))
        elif quote:
            words.append(quote)

    live, demoted = fitted_requests(requests, most)
    words += demoted
    return replace(layout, task=task, requests=live, words=fitted_quotes(words, most_words), answered=answered)


def fitted_requests(requests: Sequence[Excerpt], most: int) -> tuple[tuple[Excerpt, ...], list[Quote]]:
    """The requests that fit in `most` tokens, and quotes of the others."""
    kept = fitted_excerpts(requests, most)
    seqs = {request.seq for request in kept}
    return kept, quotes_of(request for request in requests if request.seq not in seqs)


def quotes_of(requests: Iterable[Excerpt]) -> list[Quote]:
    return [request.quote for request in requests if request.quote]


def has_later_request(items: Sequence[Item]) -> bool:
    """Whether a user's message follows a final answer in `items`."""
    answer = next(_final_answers(items, len(items)), None)
    return answer is not None and any(item.role == "user" and item.entry.seq > answer for item in items)


def user_answers(groups: Iterable[Group]) -> Iterator[tuple[Item, str]]:
    """The results of tools that ask the user, with their text."""
    for group in groups:
        if asked := {id for item in group.items if item.asks_user for id in _questions(item)}:
            for item in group.items:
                results = read_packed(item.entry.message).results if item.results else ()
                if texts := [result.text for result in results if result.call_id in asked]:
                    yield item, "\n".join(texts)


def _questions(item: Item) -> list[str]:
    return [call.id for call in read_packed(item.entry.message).calls if asks_user(call)]


def _said_by_user(groups: Sequence[Group]) -> Iterator[tuple[Entry, Reading, bool]]:
    """Each entry with the user's words in it, and whether they are a message and not an answer through a tool."""
    for item in items_of(groups):
        if item.role == "user":
            yield item.entry, unfolded(read_packed(item.entry.message)), True
    for item, text in user_answers(groups):
        yield item.entry, Reading("user", text=text), False


def _final_answers(items: Sequence[Item], before: int) -> Iterator[int]:
    """The seqs of the messages in `items[:before]` with which the model ended its turn."""
    for at, item in enumerate(items[:before]):
        goes_on = at + 1 < len(items) and items[at + 1].role in ("assistant", "tool")
        if item.role == "assistant" and not item.calls and not goes_on:
            yield item.entry.seq
