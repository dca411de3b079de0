"""Every item and block type in the installed SDKs is classed, and is read as its class says."""

import typing

import pytest
from anthropic.types import ContentBlock, ContentBlockParam
from anthropic.types.beta import BetaContentBlock, BetaContentBlockParam, BetaToolResultBlockParam
from openai.types.beta import BetaResponseInputItemParam
from openai.types.chat import ChatCompletionContentPartParam
from openai.types.responses import (
    ResponseFunctionCallOutputItemParam,
    ResponseInputContentParam,
    ResponseInputItemParam,
    ResponseOutputItem,
)

from recentd.protocol.messages import read_new
from recentd.protocol.messages.pairing import paired
from recentd.protocol.messages.reading import MEDIA_KINDS, TEXT_PARTS
from recentd.protocol.messages.shapes.anthropic import Anthropic
from recentd.protocol.messages.shapes.openai_responses import ITEM_KINDS
from recentd.protocol.messages.shortening import shortened

LONG = "word " * 1_000
TEXT_FIELDS = {"arguments", "input", "output", "outputs", "result", "code", "content", "queries", "tools", "summary"}


def leaves(annotation):
    """The classes and literal values in a type, through its unions and wrappers."""
    arguments = typing.get_args(annotation)[: 1 if typing.get_origin(annotation) is typing.Annotated else None]
    return [leaf for argument in arguments for leaf in leaves(argument)] if arguments else [annotation]


def fields(cls):
    if hasattr(cls, "model_fields"):
        return {name: field.annotation for name, field in cls.model_fields.items()}
    return typing.get_type_hints(cls, include_extras=True)


def by_type(*unions):
    classes = [leaf for union in reversed(unions) for leaf in leaves(union) if hasattr(leaf, "__annotations__")]
    return {name: cls for cls in classes for name in leaves(fields(cls).get("type")) if isinstance(name, str)}


def required(cls):
    if hasattr(cls, "model_fields"):
        return {name: field.annotation for name, field in cls.model_fields.items() if field.is_required()}
    return {name: hint for name, hint in fields(cls).items() if "Required[" in repr(hint)[:30]}


def sample(name, cls):
    """The required fields, with a long text in those that can hold one."""
    role = {"role": "developer"} if "role" in required(cls) else {}
    ids = {field: "id_1" for field in fields(cls) if field in ("id", "call_id", "tool_use_id")}
    return {field: LONG if field in TEXT_FIELDS else "short" for field in required(cls)} | ids | {"type": name} | role


ITEMS = by_type(ResponseInputItemParam, BetaResponseInputItemParam, ResponseOutputItem)
BLOCKS = by_type(
    BetaContentBlockParam,
    ContentBlockParam,
    fields(BetaToolResultBlockParam)["content"],
    BetaContentBlock,
    ContentBlock,
)
PARTS = by_type(ChatCompletionContentPartParam, ResponseInputContentParam, ResponseFunctionCallOutputItemParam)


def test_every_type_is_classed():
    assert {"function_call", "tool_use", "tool_reference", "input_image"} <= {*ITEMS, *BLOCKS, *PARTS}
    assert not ITEMS.keys() - ITEM_KINDS.keys()
    assert not {*BLOCKS, *PARTS} - {*Anthropic.part_kinds, *TEXT_PARTS, *MEDIA_KINDS}


@pytest.mark.parametrize("name", sorted(ITEMS.keys() - {"message"}))
def test_an_item_is_read_as_its_class_says(name):
    item, kind = sample(name, ITEMS[name]), ITEM_KINDS[name]
    reading, short = read_new(item), shortened(item, lambda text: text[:9], bare=True)
    assert bool(reading.calls) == (kind in ("call", "approval request"))
    assert bool(reading.results) == (kind in ("result", "approval response"))
    assert reading.lasts == (kind == "setting" or name == "tool_search_output")
    assert short == item or kind not in ("reasoning", "program", "fixed", "setting")
    assert required(ITEMS[name]).keys() <= short.keys()
    for answer in paired(reading.calls, [], closed=True):
        assert required(ITEMS[answer["type"]]).keys() <= answer.keys()


@pytest.mark.parametrize("name", sorted(BLOCKS.keys() - TEXT_PARTS - MEDIA_KINDS.keys()))
def test_a_block_is_read_as_its_class_says(name):
    block, kind = sample(name, BLOCKS[name]), Anthropic.part_kinds[name]
    message = {"role": "user" if kind == "result" else "assistant", "content": [block]}
    reading = read_new(message)
    assert (bool(reading.calls), bool(reading.results)) == (kind == "call", kind == "result")
    assert [link.kind for link in reading.links] == {"hosted call": ["starts"], "hosted result": ["ends"]}.get(kind, [])
    assert (reading.lasts, reading.signed) == (kind == "setting", kind == "thinking")
    if kind in ("thinking", "fixed", "setting"):
        assert shortened(message, lambda text: text[:9], bare=True) == message
