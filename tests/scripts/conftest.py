import json

import pytest


@pytest.fixture
def file(tmp_path):
    """Writes text or bytes as they are, and other values as JSON, one a line."""

    def write(*values, name="chat.json"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        texts = [value if isinstance(value, str | bytes) else json.dumps(value) + "\n" for value in values]
        path.write_bytes(b"".join(text.encode() if isinstance(text, str) else text for text in texts))
        return path

    return write
