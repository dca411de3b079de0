"""Writing messages in each provider's shape. `Chat`, `Anthropic` and `Responses` have the same methods."""

import itertools
import json

PIXELS = "iVBORw0KGgo" * 200
ENGLISH = ["the", "a", "ticket", "refund", "seat", "check", "src/main.py", "PNR-4821", "42", "done.", "Then,\n", '"so"']
CHINESE = ["我们", "明天", "去", "北京", "看", "电影，", "票价", "是", "多少？", "好的。"]


def prose(rng, words):
    if rng.random() < 0.15:
        return "".join(rng.choices(CHINESE, k=words))
    return " ".join(rng.choices(ENGLISH, k=words))


def system(text="You are a careful assistant."):
    return {"role": "system", "content": text}


def user(text, **fields):
    return {"role": "user", "content": text, **fields}


def assistant(text, **fields):
    return {"role": "assistant", "content": text, **fields}


def alternating(texts):
    """A message for each text: the user's, the assistant's, and so on."""
    return [(user, assistant)[at % 2](text) for at, text in enumerate(texts)]


def dialogue(turns, words=20):
    """Numbered questions and answers."""
    filler = " and so on" * (words // 3)
    pairs = ((user(f"Question {n}{filler}?"), assistant(f"Answer {n}{filler}.")) for n in range(turns))
    return [message for pair in pairs for message in pair]


def text_of(messages):
    return json.dumps(messages, ensure_ascii=False)


class Chat:
    def user(self, text, image=False):
        picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXELS}"}}
        return user([{"type": "text", "text": text}, picture] if image else text)

    def reply(self, text, calls=(), thinking=None, seal=None):
        """One turn of the model, as a list. `calls` are pairs of an id and arguments."""
        message = assistant(text)
        if calls:
            message["tool_calls"] = [
                {"id": id, "type": "function", "function": {"name": "look", "arguments": json.dumps(arguments)}}
                for id, arguments in calls
            ]
        return [message | ({"reasoning_content": thinking} if thinking else {})]

    def results(self, results, image=False):
        return [{"role": "tool", "tool_call_id": id, "content": text} for id, text in results]


class Anthropic:
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXELS}}  # noqa: RUF012

    def user(self, text, image=False):
        return user([{"type": "text", "text": text}, *([self.picture] * image)])

    def reply(self, text, calls=(), thinking=None, seal=None):
        blocks = [{"type": "thinking", "thinking": thinking, "signature": seal}] if thinking else []
        blocks += [{"type": "text", "text": text}] if text else []
        blocks += [{"type": "tool_use", "id": id, "name": "look", "input": arguments} for id, arguments in calls]
        return [assistant(blocks)]

    def results(self, results, image=False):
        blocks = [
            {"type": "tool_result", "tool_use_id": id, "content": self.user(text, image)["content"] if image else text}
            for id, text in results
        ]
        return [user(blocks)]


class Responses:
    def __init__(self):
        self._ids = itertools.count()

    def user(self, text, image=False):
        picture = {"type": "input_image", "image_url": f"data:image/png;base64,{PIXELS}"}
        return {"type": "message"} | user([{"type": "input_text", "text": text}, *([picture] * image)])

    def reply(self, text, calls=(), thinking=None, seal=None):
        items = [{"type": "reasoning", "summary": [], "encrypted_content": thinking}] if thinking else []
        if text:
            items += [{"type": "message"} | assistant([{"type": "output_text", "text": text, "annotations": []}])]
        items += [
            {"type": "function_call", "call_id": id, "name": "look", "arguments": json.dumps(arguments)}
            for id, arguments in calls
        ]
        return [item | {"id": f"item_{next(self._ids)}"} for item in items]

    def results(self, results, image=False):
        return [
            {
                "type": "function_call_output",
                "call_id": id,
                "output": self.user(text, image)["content"] if image else text,
            }
            for id, text in results
        ]


SHAPES = [Chat, Anthropic, Responses]
