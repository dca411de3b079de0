"""`recentd call`."""

import json
import sys
from typing import Any

import click

from recentd.protocol import Client, RecentdError
from recentd.protocol.replies import Error
from recentd.scripts.cli.connect import with_client
from recentd.scripts.cli.text import as_json


@click.command("call")
@click.argument("op")
@click.argument("fields", required=False)
@with_client
def call_command(client: Client, op: str, fields: str | None) -> None:
    """Send one request, and print its result as JSON.

    FIELDS is a JSON object; `-` reads it from standard input, as does leaving it out of a pipeline. An error is
    printed as JSON on standard error, and the exit status is 1.

    \b
    recentd call turn '{"conversation": "c1", "messages": [{"role": "user", "content": "Hi"}]}'
    """
    # These two need no fields, so they must not wait on an input that a script merely left open.
    piped = fields is None and op not in ("status", "list") and not sys.stdin.isatty()
    request = _parse(sys.stdin.buffer.read() if piped or fields == "-" else fields or "")
    if request.pop("op", op) != op:
        raise click.UsageError(f"the `op` among the fields is not {op!r}")
    try:
        result = client.call(op, **request)
    except RecentdError as error:
        click.echo(as_json({"error": Error(error.code, error.message, error.details)}), err=True)
        raise click.exceptions.Exit(1) from None
    click.echo(as_json(result, indent=2 if sys.stdout.isatty() else None))


def _parse(text: str | bytes) -> dict[str, Any]:
    try:
        fields = json.loads(text.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise click.UsageError(f"the fields are not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise click.UsageError('the fields must be a JSON object, such as {"conversation": "c1"}')
    return fields
