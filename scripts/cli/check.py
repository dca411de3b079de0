"""`recentd check`: tries the configured model, and says in plain words what is wrong."""

import contextlib
import textwrap

import click
import msgspec
import trio

from recentd.actors.compaction.tokens import count
from recentd.actors.config import Config
from recentd.actors.llm.apis import OpenAIChat, open_provider
from recentd.actors.llm.errors import BadRequest, EndpointFault, ModelError
from recentd.actors.summarizer import open_summarizer, segments
from recentd.actors.summarizer.asking import BadSummary, Overflow, SummaryRequester
from recentd.actors.summarizer.interface import JobProgress
from recentd.actors.summarizer.limits import SMALLEST_INPUT, Limits, halved
from recentd.actors.summarizer.model import MEMO_DIVISOR
from recentd.actors.summarizer.prompts import Style, memo_template
from recentd.scripts.cli.options import config_options
from recentd.scripts.cli.text import one_line, visible
from recentd.storage.records import Entry

_SAMPLE = [
    ("user", "Please move my order 48213 to Friday. Never call me before 9am."),
    ("assistant", "Order 48213 now arrives on Friday. Should it still go to 12 Harbour Road?"),
    ("user", "No, I gave you the wrong number: it is 21 Harbour Road. I also need a copy of the invoice."),
    ("assistant", "I have corrected the address. The invoice is not ready yet; I will send it tomorrow."),
]
_SAMPLE_FACTS = ("48213", "21 harbour", "invoice")
_SAMPLE_SUMMARY_TOKENS = 200
_PADDING = "The parcel was scanned at the depot and is on its way.\n"
_TINY_OUTPUT = 16


@click.command("check")
@config_options
def check_command(config: Config) -> None:
    """Try the summarising model and say what is wrong.

    Makes a few requests with a made-up conversation, one of them as large as --llm-input-tokens. Needs no daemon.
    """
    if not trio.run(_check, config):
        raise SystemExit(1)


async def _check(config: Config) -> bool:
    if not config.llm_url:
        async with open_summarizer(config):
            click.echo("No model is set (--llm-url, --llm-model), so the built-in digest writes the summaries.")
        return True
    async with open_provider(config) as provider:
        click.echo(f"Trying {one_line(provider.description)}")
        checkup = _ModelCheck(SummaryRequester(provider, Limits(config.llm_input_tokens), config.llm_timeout))
        all_passed = True
        for topic, step in [("summary", checkup.summary), ("output limit", checkup.output), ("window", checkup.window)]:
            try:
                passed, finding = await step()
            except ModelError as fault:
                _report(False, topic, _explain(fault, config.llm_api_key))
                return False
            _report(passed, topic, finding)
            all_passed &= passed
        return all_passed


class _ModelCheck:
    """Each step gives its verdict and its finding, or raises what makes further steps pointless."""

    def __init__(self, asker: SummaryRequester) -> None:
        self._asker = asker
        self._work = JobProgress(contextlib.nullcontext)

    async def summary(self) -> tuple[bool, str]:
        limit = self._asker.limits.configured
        entries = [
            Entry(seq, "2027-01-04T10:00:00Z", count(text), msgspec.msgpack.encode({"role": role, "content": text}))
            for seq, (role, text) in enumerate(_SAMPLE, 1)
        ]
        prompt = memo_template(Style(), _SAMPLE_SUMMARY_TOKENS, limit).on(segments.message_pieces(entries, limit))
        began = trio.current_time()
        try:
            text = await self._asker.ask(prompt, self._work, limit, set())
        except BadSummary as fault:
            return False, f"the URL, key and model name work, but {fault}. The model may be too weak to summarise"
        kept = sum(fact in text.lower() for fact in _SAMPLE_FACTS)
        heading = f"written in {trio.current_time() - began:.1f} s, with {kept} of {len(_SAMPLE_FACTS)} key facts"
        return True, f"{heading}\n{textwrap.indent(visible(text), '    | ')}"

    async def output(self) -> tuple[bool, str]:
        provider = self._asker.provider
        with trio.move_on_after(self._asker.timeout):
            try:
                completion = await provider.complete("Do as you are asked.", "Count from 1 to 60.", _TINY_OUTPUT)
            except BadRequest:
                return True, "the server refuses a limit too small for a reply"  # as reasoning models may
            field = provider.limit_field if isinstance(provider, OpenAIChat) else "max_tokens"
            if count(completion.text) > 4 * _TINY_OUTPUT:
                return False, f"the server ignores `{field}`, so only --llm-timeout ends a reply that runs on"
            return True, f"the server takes `{field}`"
        raise EndpointFault(f"no whole reply within {self._asker.timeout:g} s (--llm-timeout)")

    async def window(self) -> tuple[bool, str]:
        configured = limit = self._asker.limits.configured
        problem = ""
        while True:
            try:
                await self._send_full_request(limit)
            except Overflow as overflow:
                problem = problem or f"too small for --llm-input-tokens {configured}: {overflow}"
                if limit <= SMALLEST_INPUT:
                    return False, f"{problem}. Not even {limit} tokens fit: enlarge the server's context"
                limit = halved(limit, overflow.tokens)
            else:
                if problem:
                    return False, f"{problem}. Use --llm-input-tokens {limit}, or enlarge the server's context"
                return True, f"a request of --llm-input-tokens {limit} fits"

    async def _send_full_request(self, limit: int) -> None:
        template = memo_template(Style(), limit // MEMO_DIVISOR, limit)
        room = limit - template.tokens
        notes = segments.block("notes", _PADDING * (room // count(_PADDING)), room)
        with contextlib.suppress(BadSummary):
            await self._asker.ask(template.on([notes]), self._work, limit, set())


def _explain(fault: ModelError, key: str | None) -> str:
    # The conversation is ours, so here the server's own words may be shown, unless they could hold part of the key.
    if not isinstance(fault, BadRequest) or not fault.said:
        return str(fault)
    if key and any(key[at : at + 4] in fault.said for at in range(max(1, len(key) - 3))):
        return str(fault)
    return f"{fault}, saying: {one_line(fault.said)}"


def _report(passed: bool, topic: str, finding: str) -> None:
    verdict = click.style("ok    ", fg="green") if passed else click.style("FAILED", fg="red")
    click.echo(f"{verdict} {topic}: {finding}")
