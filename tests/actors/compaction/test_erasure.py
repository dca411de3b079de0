"""Where a redacted text can stand in a message, and in what was made from one."""

import json

import pytest

from recentd.actors.compaction.erasure import Fragments, redaction_of, without_redacted
from recentd.actors.compaction.rounds import pack, unpack
from tests.support.shapes import user

CARD = 4111111111111111
LONG_KEY = "c2VjcmV0" * 200


def without(text, message):
    return unpack(without_redacted([pack(message)], [redaction_of(text, b"salt")])[0])


@pytest.mark.parametrize("field", ["content", "output", "result", "artifact"])
@pytest.mark.parametrize("result", [{"card": CARD}, {"id": str(CARD)}, {str(CARD): "valid"}])
def test_a_structured_result_is_searched_through_its_numbers_ids_and_keys(field, result):
    message = {"role": "tool", "content": [{"type": "tool-result", "toolCallId": "c1", field: result}]}
    assert without(str(CARD), message) == json.loads(
        json.dumps(message).replace(f'"{CARD}"', str(CARD)).replace(str(CARD), '"[redacted]"')
    )


def test_a_pasted_key_is_text_though_it_looks_like_an_image():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": LONG_KEY}}
    message = user([{"type": "text", "text": LONG_KEY}, image])
    assert without(LONG_KEY, message) == user([{"type": "text", "text": "[redacted]"}, image])


def test_a_text_of_several_lines_is_found_on_one():
    assert Fragments("9 Elm Row\nLeeds").removed("Lives at 9 Elm Row Leeds.") == "Lives at [redacted]."
