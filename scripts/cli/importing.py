"""`recentd import`."""

import pickle
import secrets
import tempfile
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, get_args

import attrs
import click

from recentd.protocol import BadRequest, Client, Policy
from recentd.protocol.policy import PRESETS, changed_choices, resolve_policy
from recentd.scripts.cli.connect import with_client
from recentd.scripts.cli.importer import Importer, fallback_name, fingerprint
from recentd.scripts.cli.parallel import in_parallel
from recentd.scripts.cli.terminal import progress
from recentd.scripts.cli.text import counted, describe_skipped, label
from recentd.scripts.transcripts import Source, Transcript, Unreadable, read_transcripts
from recentd.scripts.transcripts.checking import check_name


@click.command("import")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path, allow_dash=True))
@click.option("--name", help="The name to store a single conversation under.")
@click.option("--prefix", default="", help="Put this before every name.")
@click.option(
    "--preset",
    type=click.Choice(list(PRESETS), case_sensitive=False),
    help="A policy for conversations that bring none.",
)
@click.option(
    "--format",
    "source",
    type=click.Choice(get_args(Source), case_sensitive=False),
    default="auto",
    help="Whether a leading `system` entry is a memo (neko) or a system prompt (langchain).",
)
@with_client
def import_command(
    client: Client, paths: tuple[Path, ...], name: str | None, prefix: str, preset: str | None, source: Source
) -> None:
    """Store the conversations in JSON or JSON Lines files, or in a N.E.K.O memory folder. `-` is standard input.

    It reads providers' messages and request bodies; Claude Code, Codex, Cursor and pi logs; ChatGPT, Claude.ai and
    Open WebUI exports; ShareGPT, SillyTavern, pydantic-ai and LangChain files; and what `recentd export` writes.

    If any file cannot be read, nothing is stored. What is stored already is skipped, so an import can be run again.
    A conversation whose name holds other messages is stored beside it, under a new name.
    """
    default_policy = client.conversation(secrets.token_hex()).configure()  # with no keys, this creates nothing
    with tempfile.TemporaryFile() as file:
        spool = _Spool(file)
        try:
            with progress("Reading", None) as advance:
                for transcript in _named(read_transcripts(paths, source), name, prefix):
                    if preset and not transcript.policy:
                        transcript.policy = {"preset": preset}
                    _check_policy(transcript, default_policy)
                    spool.add(transcript)
                    advance(len(transcript.messages))
        except Unreadable as error:
            raise click.ClickException(f"{error}. Nothing was imported.") from None
        _store(client, spool)
    if spool.skipped:
        click.echo(f"Skipped {describe_skipped(spool.skipped)}.")


@attrs.define
class _Spool:
    """Checked transcripts wait in a nameless file, so that a whole store never has to fit in memory."""

    file: IO[bytes]
    count: int = 0
    messages: int = 0
    empty: int = 0
    skipped: Counter[str] = attrs.Factory(Counter)
    fingerprints: dict[str, str] = attrs.Factory(dict)  # by name
    renamed: list[tuple[str, str]] = attrs.Factory(list)

    def add(self, transcript: Transcript) -> None:
        self.skipped.update(transcript.skipped)
        if transcript == Transcript(transcript.id, [], transcript.times, skipped=transcript.skipped):
            self.empty += 1
            return
        wanted, content = transcript.id, fingerprint(transcript)
        if self.fingerprints.get(wanted, content) != content:
            transcript.id = fallback_name(transcript)
        if transcript.id in self.fingerprints:
            return
        if transcript.id != wanted:
            self.renamed.append((wanted, transcript.id))
        self.fingerprints[transcript.id] = content
        pickle.dump(transcript, self.file)
        self.count += 1
        self.messages += len(transcript.messages)

    def __iter__(self) -> Iterator[Transcript]:
        self.file.seek(0)
        return (pickle.load(self.file) for _ in range(self.count))


def _named(transcripts: Iterable[Transcript], name: str | None, prefix: str) -> Iterator[Transcript]:
    for index, transcript in enumerate(transcripts):
        if name is not None and index:
            raise click.UsageError("--name is for a single conversation, and there are several; use --prefix")
        transcript.id = prefix + (transcript.id if name is None else name)
        check_name(transcript.id)
        yield transcript


def _check_policy(transcript: Transcript, default: Policy) -> None:
    try:
        resolve_policy(default, changed_choices({}, transcript.policy))
    except BadRequest as error:
        raise Unreadable(f"{transcript.id!r} does not go with this daemon's defaults: {error.message}") from None


def _store(client: Client, spool: _Spool) -> None:
    outcomes: Counter[str] = Counter()
    renamed, stop, messages, name = spool.renamed, threading.Event(), 0, ""
    try:
        with (
            progress("Importing", spool.messages) as advance,
            in_parallel(Importer(client, advance, stop).store, spool, stop) as results,
        ):
            for restored in results:
                outcomes[restored.outcome] += 1
                messages += restored.messages
                name = restored.name
                if restored.name != restored.wanted:
                    renamed.append((restored.wanted, restored.name))
    except BaseException:
        click.echo("The import did not finish. Run it again to store the rest.", err=True)
        raise
    finally:
        for wanted, given in renamed:
            click.echo(f"{label(wanted)} holds another conversation, so this one is {label(given)}.", err=True)

    what = label(name) if spool.count == 1 else counted(spool.count, "conversation")
    notes = {"extended": outcomes["extended"], "already there": outcomes["unchanged"], "empty": spool.empty}
    remark = ", ".join(f"{count:,} {note}" for note, count in notes.items() if count)
    click.echo(f"Imported {what}: {counted(messages, 'new message')}{f' ({remark})' if remark else ''}.")
