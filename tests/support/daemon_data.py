"""What the tests with real daemons share."""

import json
from contextlib import suppress

from recentd.storage.recent_files import folder_name
from tests.support.shapes import alternating


def say(text, role="user"):
    return {"role": role, "content": text}


def dialogue(count, topic="plan"):
    filler = "The depot sends two vans north on weekdays and one south. " * 3
    return alternating(f"{topic} {number}. {filler}" for number in range(count))


def recent_json(daemon, name):
    with suppress(FileNotFoundError):
        return json.loads((daemon.data / "conversations" / folder_name(name) / "recent.json").read_bytes())
    return None


def traces(daemon, text):
    """The paths under the data folder whose name or content holds `text`."""

    def holds(path):
        with suppress(FileNotFoundError):
            return text in path.name or (path.is_file() and text.encode() in path.read_bytes())

    return [path for path in daemon.data.rglob("*") if holds(path)]
