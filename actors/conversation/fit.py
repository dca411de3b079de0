"""The gateway's op: continuing a conversation with a client's whole history, whose stored part is known by hash."""

from collections.abc import Sequence
from functools import partial

from msgspec import Raw
from msgspec.structs import replace

from recentd.actors.compaction.calibration import with_overhead
from recentd.actors.compaction.erasure import without_redacted
from recentd.actors.compaction.intake import admit
from recentd.actors.compaction.rounds import Item
from recentd.actors.compaction.window import Window
from recentd.actors.conversation import queries
from recentd.actors.conversation.commands import with_report
from recentd.actors.conversation.loading import as_of
from recentd.actors.conversation.recall import recalled
from recentd.actors.conversation.state import ConversationState
from recentd.actors.fitting.parsing import packed
from recentd.actors.runtime import clock, threads
from recentd.actors.search.indexer import Indexer
from recentd.protocol.gateway import Diverged, Fit, FitResult
from recentd.protocol.policy import Policy, changed_choices, resolve_policy
from recentd.protocol.replies import ContextResult
from recentd.storage.store import Store


async def store_history(
    state: ConversationState, store: Store, indexer: Indexer, default: Policy, request: Fit
) -> Diverged | FitResult | None:
    """None once the conversation holds the history. The other results leave it as it was."""
    window = state.window
    if state.exists and window.policy.owner != request.owner:
        return Diverged(None)
    shared = await _shared_length(state, store, request)
    if shared < window.last:
        if not _is_newest_turn(window, shared + 1):
            return Diverged(shared)
        window = await state.truncated(shared)
        if state.window.newest_round is not None:  # no summary reaches past that reply, so a running job still applies
            window = replace(window, settings=replace(window.settings, generation=state.window.settings.generation))
            window = window.revised()

    # A report may be for a context that another request, or another daemon, has replaced since.
    if request.report and request.report.predicted == state.window.scaled(state.served_tokens):
        window = with_report(state, window, request.report.input_tokens)
    window = await state.with_room(_with_policy(window, default, request))
    items: list[Item] = []
    if new := request.messages[shared:]:
        extend = partial(_extended, window, new, clock.stamp(), state.served_form)
        window, items = await threads.compute(sum(map(len, new)), extend)
    if request.optional and not state.exists and window.fits:
        return await _unstored(state, indexer, window, request)
    if window is not state.window:
        rewound = shared < state.window.last
        await state.commit(
            window,
            truncate=shared if rewound else None,
            displace=rewound,
            entries=[item.entry for item in items],
            prefix_hashes=request.hashes[shared:],
        )
    request.match = state.head.version, len(request.hashes)
    return None


async def context(state: ConversationState, store: Store, indexer: Indexer, request: Fit) -> Diverged | FitResult:
    """While the caller waited for a summary, another may have continued the conversation in its own way."""
    shared = await _shared_length(state, store, request)
    if not shared == state.window.last == len(request.hashes):
        return Diverged(shared)
    result = await queries.context(state, indexer, request)
    window = state.window
    changed = window.layout.start or window.layout.clips or window.settings.thinking_from or window.settings.redactions
    return FitResult(result, is_history=not (changed or result.recalled or window.prompt), stored=True)


async def _shared_length(state: ConversationState, store: Store, request: Fit) -> int:
    head = state.head
    if request.match and request.match[0] == head.version:
        return request.match[1]

    def compare() -> int:
        with as_of(store, head):
            return store.shared_length(head.id, request.hashes)

    return await threads.read(compare) if state.window.last else 0


def _is_newest_turn(window: Window, first: int) -> bool:
    """Whether the messages from `first` on hold no reply of the model."""
    return first >= window.start and first > window.last_reply


def _with_policy(window: Window, default: Policy, request: Fit) -> Window:
    """Unlike `configure`, this keeps the layout: tools and prompts change a little all the time."""
    old = window.policy
    if (old.budget, old.overhead, old.owner) == (request.budget, request.overhead, request.owner) and window.last:
        return window
    changes = {"budget": request.budget, "overhead": request.overhead, "owner": request.owner}
    choices = changed_choices(window.settings.choices, changes)
    calibration = window.settings.calibration and with_overhead(
        window.settings.calibration, request.overhead - old.overhead
    )
    settings = replace(window.settings, choices=choices, calibration=calibration, via_gateway=True)
    return replace(window, policy=resolve_policy(default, choices), settings=settings)


def _extended(
    window: Window, messages: Sequence[Raw], now: str, served: tuple[int, int] | None
) -> tuple[Window, list[Item]]:
    items = admit(
        without_redacted([packed(bytes(message)) for message in messages], window.settings.redactions),
        window.last + 1,
        None,
        now,
    )
    return window.extended(items, served=served), items


async def _unstored(state: ConversationState, indexer: Indexer, window: Window, request: Fit) -> FitResult:
    recall = await recalled(indexer, state.head, window, request.query) if request.query else None
    messages = [Raw(message) for message in recall.messages] if recall else []
    tokens = window.scaled(recall.used) if recall else window.tokens
    result = ContextResult(messages, tokens, window.policy.budget, False, 0, "", whole_tokens=window.tokens)
    return FitResult(result, is_history=recall is None, stored=False)
