"""What a replay's contexts cost, beside the whole history and a sliding window, as figures and as a chart."""

from itertools import accumulate

import attrs
import msgspec

from recentd.actors.compaction.savings import added, request_bill
from recentd.actors.compaction.tokens import REQUEST_FRAMING, count_message
from recentd.protocol import Context
from recentd.protocol.messages import Message, read
from recentd.protocol.messages.sdk import leading_system
from recentd.protocol.replies import Savings
from recentd.scripts.bench.quality.measure import sliding_window
from recentd.scripts.chart import BLUE, GREY, INK, ORANGE, Axis, Panel, Series, svg
from recentd.scripts.cli.savings import CAVEAT, share

_TITLE_CHARS = 30


@attrs.frozen
class _Request:
    number: int
    tokens: int
    whole_tokens: int
    budget: int
    savings: Savings  # of all requests so far
    sliding_bill: int  # likewise


@attrs.define
class _SlidingWindow:
    """Drops the oldest messages, one at a time. Each drop leaves only the system prompt in the provider's cache."""

    tokens: list[int]
    system: int
    totals: list[int]  # of the first n messages
    start: int = -1
    cached: int = 0

    def bill(self, context: Context) -> int:
        scale = context.whole_tokens / self.totals[context.seq]  # so that it counts as the daemon does
        system = min(self.system, context.seq)
        kept = sliding_window(self.tokens[: context.seq], system, int(context.budget / scale))
        start = context.seq - len(kept) + system
        sent = self.totals[system] + self.totals[context.seq] - self.totals[start]
        cached = self.cached if start == self.start else min(self.cached, self.totals[system])
        self.start, self.cached = start, sent
        return request_bill(round(sent * scale), round(cached * scale))


@attrs.define
class Bills:
    _requests: list[_Request] = attrs.Factory(lambda: [_Request(0, 0, 0, 0, Savings(), 0)])
    _earlier: Savings = attrs.Factory(Savings)  # of the conversations before this one
    _sliding: _SlidingWindow = attrs.field(init=False)

    def begin(self, messages: list[Message]) -> None:
        """Call this before each conversation."""
        self._earlier = self._requests[-1].savings
        tokens = [count_message(read(message)) for message in messages]
        totals = list(accumulate(tokens, initial=REQUEST_FRAMING))
        self._sliding = _SlidingWindow(tokens, len(leading_system(messages)), totals)

    def add(self, context: Context, savings: Savings) -> None:
        """`savings` is the conversation's, after this context."""
        sliding = self._requests[-1].sliding_bill + self._sliding.bill(context)
        sizes = context.tokens, context.whole_tokens, context.budget
        self._requests.append(_Request(len(self._requests), *sizes, added(self._earlier, savings), sliding))

    def report(self) -> dict[str, int]:
        last = self._requests[-1]
        return msgspec.structs.asdict(last.savings) | {"sliding_bill": last.sliding_bill}

    def chart(self, title: str, summarizer: str) -> str:
        last = self._requests[-1]
        whole = last.savings.whole_bill
        window = [
            Series[_Request]("recentd", BLUE, lambda request: request.tokens),
            Series[_Request]("budget", INK, lambda request: request.budget, dashed=True),
        ]
        bills = [
            Series[_Request]("whole history", GREY, lambda request: 100 * request.savings.whole_bill / whole),
            Series[_Request]("sliding window", ORANGE, lambda request: 100 * request.sliding_bill / whole),
            Series[_Request]("recentd", BLUE, lambda request: 100 * request.savings.bill / whole),
        ]
        longest = max(request.whole_tokens for request in self._requests)
        return svg(
            title[:_TITLE_CHARS],
            f"{last.number:,} requests; up to {longest:,} tokens of history; summaries: {summarizer[:_TITLE_CHARS]}",
            (
                f"{share(last.savings.bill, whole)} of the bill; a sliding window {share(last.sliding_bill, whole)}",
                BLUE,
            ),
            Axis(self._requests[1:], lambda request: request.number, last.number, "{:,.10g}"),
            [
                Panel("Tokens in each request", 170, window),
                Panel("Bill so far with caching and summaries, % of the whole history's", 170, bills),
            ],
            note=CAVEAT,
        )
