"""`recentd export`."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

import click
import msgspec

from recentd.protocol import Client, Conflict, NotFound
from recentd.protocol.replies import Listing
from recentd.scripts.cli.connect import listing, listings, owner_option, prefix_option, required_listing, with_client
from recentd.scripts.cli.owners import naming_gateway_owners
from recentd.scripts.cli.parallel import in_parallel
from recentd.scripts.cli.terminal import progress
from recentd.scripts.cli.text import as_json, counted, label
from recentd.scripts.transcripts import Transcript, neko
from recentd.storage.sqlite.file import publish

_READ_ATTEMPTS = 3
_PROGRESS_STEP = 1_000
_FORMATS = click.Choice(["jsonl", "neko"], case_sensitive=False)


@click.command("export")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@prefix_option
@owner_option
@click.option("-o", "--output", type=click.Path(path_type=Path, allow_dash=True), help="Where to write, if not here.")
@click.option("--format", "format_", type=_FORMATS, default="jsonl", show_default=True)
@click.option("--force", is_flag=True, help="Replace the output file if it exists.")
@with_client
@naming_gateway_owners
def export_command(
    client: Client,
    names: tuple[str, ...],
    prefix: str,
    owner: str | None,
    output: Path | None,
    format_: str,
    force: bool,
) -> None:
    """Write the named conversations, or all of them, to standard output or a file.

    jsonl has one conversation a line, with its times, policy, memos, pins, displaced messages and the hashes of
    redacted texts, and `recentd import` reads it back. The gateway stores no system prompt, so none is exported.
    neko is N.E.K.O's recent.json for one NAME, and otherwise a new folder of NAME/recent.json.
    """
    if names and (prefix or owner):
        raise click.UsageError("give either names, or --prefix or --owner")
    output = None if output == Path("-") else output
    folder = format_ == "neko" and len(names) != 1
    if folder and not output:
        raise click.UsageError("--format neko needs one NAME, or an --output folder")
    if output and os.path.lexists(output) and (folder or not force or not output.is_file()):
        replaceable = output.is_file() and not folder
        raise click.ClickException(f"{output} exists; choose another name{', or --force' if replaceable else ''}")
    chosen = [required_listing(client, name) for name in dict.fromkeys(names)] or list(
        listings(client, prefix, owner=owner)
    )

    # A bar would be drawn over the text.
    quiet = output is None and sys.stdout.isatty()
    bar = contextlib.nullcontext(lambda _: None) if quiet else progress("Exporting", sum(one.seq for one in chosen))
    with (
        bar as advance,
        in_parallel(partial(_read, client, advance), chosen) as results,
        _staged(output) as staged,
    ):
        transcripts = (transcript for transcript in results if transcript)
        if folder and staged:
            count = _write_folder(staged, transcripts)
        else:
            with _create(staged) if staged else contextlib.nullcontext(sys.stdout.buffer) as file:
                count = sum(_write(file, transcript, format_) for transcript in transcripts)
                file.flush()
    if output:
        click.echo(f"Exported {counted(count, 'conversation')} to {label(str(output))}.")


def _read(client: Client, advance: Callable[[int], None], entry: Listing) -> Transcript | None:
    """The conversation as it stood at one moment, or None if it has been deleted."""
    chat = client.conversation(entry.name)
    for _ in range(_READ_ATTEMPTS):
        try:
            status = chat.status()
            count = status.gauge.seq
            base = Transcript(
                entry.name, [], None, status.choices, pins=status.pins, current_system=status.system,
                redactions=status.redactions,
            )  # fmt: skip
        except NotFound:  # also if it has no messages and no policy, when it may still hold a memo or displaced ones
            count, base = 0, Transcript(entry.name, [])
        memos = [memo for memo in chat.memos() if memo.covered <= count]
        entries = []
        for stored in islice(chat.entries(), count):
            entries.append(stored)
            if stored.seq % _PROGRESS_STEP == 0:
                advance(_PROGRESS_STEP)
        advance(count % _PROGRESS_STEP)
        # Appends do no harm, but a rewind between two pages would join two histories.
        if (now := listing(client, entry.name)) is None:
            return None
        untouched = now.updated == entry.updated
        if len(entries) == count and (untouched or entries == list(islice(chat.entries(), count))):
            displaced = list(chat.entries(displaced=True))  # last, so that what a `sync` replaces now is not missed
            messages, times = [stored.message for stored in entries], [stored.time for stored in entries]
            return msgspec.structs.replace(base, messages=messages, times=times, memos=memos, displaced=displaced)
    raise Conflict(f"{entry.name!r} keeps being rewound while it is read")


def _write(file: IO[bytes], transcript: Transcript, format_: str) -> int:
    if format_ == "neko":
        text = as_json(neko.to_recent(transcript), indent=2)
    else:
        text = as_json(transcript) if file.isatty() else msgspec.json.encode(transcript)
    file.write(text + b"\n")
    return 1


def _write_folder(folder: Path, transcripts: Iterable[Transcript]) -> int:
    folder.mkdir(0o700)
    count = 0
    for transcript in transcripts:
        character = folder / neko.folder_name(transcript.id)
        try:
            character.mkdir(0o700)
        except OSError as error:
            raise click.ClickException(f"no folder can be made for {transcript.id!r}: {error.strerror}") from None
        with _create(character / "recent.json") as file:
            count += _write(file, transcript, "neko")
    return count


@contextlib.contextmanager
def _create(path: Path) -> Iterator[IO[bytes]]:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def _staged(output: Path | None) -> Iterator[Path | None]:
    """A path to build the output at. It gets its real name only when it is whole."""
    if output is None:
        yield None
        return
    target = Path(os.path.realpath(output))  # a link stays a link
    try:
        staging = Path(tempfile.mkdtemp(prefix=".recentd-export-", dir=target.parent))
    except OSError as error:
        raise click.ClickException(f"cannot write {output}: {error.strerror}") from None
    try:
        yield staging / "export"
        publish(staging / "export", target)
    finally:
        shutil.rmtree(staging)
