"""`recentd replay`."""

import contextlib
import secrets
import statistics
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs
import click

from recentd.protocol import CannotFit, Client, Conversation, NotFound, Policy, Unavailable
from recentd.protocol.limits import MAX_NAME_CHARS
from recentd.protocol.policy import MAX_BUDGET, MIN_BUDGET
from recentd.scripts.bench.numbers import percentile
from recentd.scripts.cli.bills import Bills
from recentd.scripts.cli.connect import json_option, socket_option
from recentd.scripts.cli.playback import model_calls, play
from recentd.scripts.cli.savings import CAVEAT, share
from recentd.scripts.cli.terminal import display, fields, progress
from recentd.scripts.cli.text import as_json, counted, describe_skipped, label
from recentd.scripts.testing.process import DaemonProcess
from recentd.scripts.testing.validator import Validator
from recentd.scripts.transcripts import Transcript, Unreadable, read_transcripts

_NO_OWNER = {"owner": None}  # or the copy would be recalled in the real owner's conversations


@click.command("replay")
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path, allow_dash=True))
@click.option("--budget", type=click.IntRange(MIN_BUDGET, MAX_BUDGET), help="Instead of the file's or the daemon's.")
@click.option("--calibrate", is_flag=True, help="Report the file's `input_tokens` to the daemon, as a caller would.")
@click.option("--keep", is_flag=True, help="Leave the conversations in the running daemon.")
@click.option("--chart", metavar="FILE", type=click.Path(path_type=Path, dir_okay=False), help="Draw it, as SVG.")
@json_option
@socket_option
def replay_command(
    paths: tuple[Path, ...],
    budget: int | None,
    calibrate: bool,
    keep: bool,
    chart: Path | None,
    json_output: bool,
    socket: str | None,
) -> None:
    """Play transcripts as an application would, asking for a context before each assistant message.

    It reads what `recentd import` reads. It uses the running daemon and its model, under new names that it deletes
    afterwards; with no daemon, it starts one of its own.
    """
    try:
        transcripts = list(read_transcripts(paths))
    except Unreadable as error:
        raise click.ClickException(str(error)) from None
    if not any(any(model_calls(transcript.messages)) for transcript in transcripts):
        raise click.ClickException("there is nothing to replay: no assistant message follows another message")
    if chart and not chart.parent.is_dir():
        raise click.UsageError(f"--chart: there is no folder {chart.parent}")
    if calibrate and not any(transcript.input_tokens for transcript in transcripts):
        raise click.UsageError("--calibrate needs a file with `input_tokens`")

    prefix, tally = f"replay-{secrets.token_hex(4)}-", _Tally()
    total = sum(len(transcript.messages) for transcript in transcripts)
    with _connect(socket, may_start=not (socket or keep)) as client, progress("Replaying", total) as advance:
        summarizer = client.status().summarizer
        for number, transcript in enumerate(transcripts, 1):
            chat = client.conversation(f"{prefix}{number}-{transcript.id}"[:MAX_NAME_CHARS])
            with contextlib.nullcontext() if keep else _deleted_afterwards(chat):
                policy = chat.configure(**transcript.policy | _NO_OWNER | ({"budget": budget} if budget else {}))
                try:
                    for played in tally.count(chat, transcript, policy, calibrate):
                        advance(played)
                except CannotFit as error:
                    raise click.ClickException(f"{transcript.id}: {error.message}") from None

    report = {"conversations": len(transcripts), "messages": total, "summarizer": summarizer} | tally.report()
    report["skipped"] = dict(sum((Counter(transcript.skipped) for transcript in transcripts), Counter[str]()))
    if keep:
        report["prefix"] = prefix
    if json_output:
        click.echo(as_json(report, indent=2))
    else:
        display(fields(_lines(report)))
    if chart:
        title = transcripts[0].id if len(transcripts) == 1 else counted(len(transcripts), "conversation")
        chart.write_text(tally.bills.chart(title, summarizer.partition(" at ")[0]), encoding="utf-8")
    if tally.invalid:
        raise click.ClickException(f"the first invalid context: {tally.invalid[0]}")
    if tally.over_budget:
        raise click.ClickException(f"{counted(tally.over_budget, 'context')} went over the budget")


@contextlib.contextmanager
def _connect(socket: str | None, *, may_start: bool) -> Iterator[Client]:
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(Client(socket))
        try:
            client.status()
        except Unavailable:
            if not may_start:
                raise
            client = stack.enter_context(Client(stack.enter_context(DaemonProcess()).socket))
        yield client


@contextlib.contextmanager
def _deleted_afterwards(chat: Conversation) -> Iterator[None]:
    try:
        yield
    finally:
        with contextlib.suppress(NotFound):
            chat.delete()


@attrs.define
class _Tally:
    tokens: list[int] = attrs.Factory(list)
    seconds: list[float] = attrs.Factory(list)
    errors: list[float] = attrs.Factory(list)  # of our count, against the provider's
    invalid: list[str] = attrs.Factory(list)  # why, for each context that a provider would refuse
    bills: Bills = attrs.Factory(Bills)
    budget: int = 0
    over_budget: int = 0
    degraded: int = 0
    extending: int = 0
    steps: int = 0

    def count(self, chat: Conversation, transcript: Transcript, policy: Policy, calibrate: bool) -> Iterator[int]:
        """Plays a transcript, and yields how many messages each turn took."""
        played, validator = 0, Validator(transcript.messages)
        recount = not calibrate and policy.token_scale >= 1  # a lower scale lets in more of the validator's tokens
        self.bills.begin(transcript.messages)
        for turn in play(chat, transcript, calibrate=calibrate):
            context = turn.context
            self.tokens.append(context.tokens)
            self.bills.add(context, chat.status().gauge.savings)
            self.seconds.append(turn.seconds)
            self.budget = max(self.budget, context.budget)
            self.over_budget += context.tokens > context.budget
            if faults := validator.faults(context.messages, context.budget if recount else None, sent=context.seq):
                self.invalid.append(f"{transcript.id}, after message {context.seq}: {faults[0]}")
            self.degraded += context.degraded
            self.extending += turn.extends is True
            self.steps += turn.extends is False
            if turn.provider_tokens:
                self.errors.append(abs(context.tokens - turn.provider_tokens) / turn.provider_tokens)
            yield context.seq - played
            played = context.seq
        yield len(transcript.messages) - played

    def report(self) -> dict[str, Any]:
        compared = self.extending + self.steps
        return {
            "contexts": len(self.tokens),
            "budget": self.budget,
            "over_budget": self.over_budget,
            "invalid": len(self.invalid),
            "degraded": self.degraded,
            "steps": self.steps,
            "extending": self.extending / compared if compared else None,
            "tokens": _spread(self.tokens),
            "latency_ms": _spread([round(seconds * 1000, 2) for seconds in self.seconds]),
            "count_error": _spread([round(error, 4) for error in self.errors]),
            "savings": self.bills.report(),
        }


def _spread(values: list[float] | list[int]) -> dict[str, float] | None:
    ordered = sorted(values)
    if not ordered:
        return None
    return {"median": statistics.median_low(ordered), "p99": percentile(ordered, 0.99), "max": ordered[-1]}


def _lines(report: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "played", f"{counted(report['conversations'], 'conversation')}, {counted(report['messages'], 'message')}"
    if report["skipped"]:
        yield "skipped", describe_skipped(report["skipped"])
    yield "summarizer", label(report["summarizer"])
    yield (
        "contexts",
        "{contexts:,}; {over_budget:,} over budget, {invalid:,} invalid, {degraded:,} degraded".format(**report),
    )
    yield "tokens", "median {median:,}, most {max:,}, ".format(**report["tokens"]) + f"budget {report['budget']:,}"
    yield "latency", "median {median} ms, p99 {p99} ms, most {max} ms".format(**report["latency_ms"])
    if report["extending"] is not None:
        yield "steps", f"{report['steps']:,}; {report['extending']:.1%} of contexts extend the previous one"
    if report["count_error"]:
        yield (
            "count error",
            "median {median:.1%}, most {max:.1%}, against the provider's".format(**report["count_error"]),
        )
    savings = report["savings"]
    sent = share(savings["sent"], savings["whole"])
    yield "sent", "{sent:,} of the whole history's {whole:,} tokens".format(**savings) + f" ({sent})"
    ours, sliding = (share(savings[bill], savings["whole_bill"]) for bill in ("bill", "sliding_bill"))
    yield "bill", f"{ours} of the whole history's, with caching and summaries; a sliding window's is {sliding}"
    yield "", CAVEAT
    if "prefix" in report:
        yield "kept as", f"{report['prefix']}*"
