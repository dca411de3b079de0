"""Writing messages in each provider's shape. All the classes have the same methods."""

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


class Gemini:
    picture = {"inlineData": {"mimeType": "image/png", "data": PIXELS}}  # noqa: RUF012

    def user(self, text, image=False):
        return {"role": "user", "parts": [{"text": text}, *([self.picture] * image)]}

    def reply(self, text, calls=(), thinking=None, seal=None):
        parts = [{"text": text}] if text else []
        parts += [{"functionCall": {"id": id, "name": "look", "args": arguments}} for id, arguments in calls]
        if thinking:
            parts = [{"text": thinking, "thought": True}, *parts[:-1], parts[-1] | {"thoughtSignature": "c2VhbA=="}]
        return [{"role": "model", "parts": parts}]

    def results(self, results, image=False):
        media = {"parts": [self.picture]} if image else {}
        bodies = [{"id": id, "name": "look", "response": {"output": text}} | media for id, text in results]
        return [{"role": "user", "parts": [{"functionResponse": body} for body in bodies]}]


class Bedrock:
    picture = {"image": {"format": "png", "source": {"bytes": PIXELS}}}  # noqa: RUF012

    def user(self, text, image=False):
        return user([{"text": text}, *([self.picture] * image)])

    def reply(self, text, calls=(), thinking=None, seal=None):
        blocks = [{"reasoningContent": {"reasoningText": {"text": thinking, "signature": seal}}}] if thinking else []
        blocks += [{"text": text}] if text else []
        blocks += [{"toolUse": {"toolUseId": id, "name": "look", "input": arguments}} for id, arguments in calls]
        return [assistant(blocks)]

    def results(self, results, image=False):
        bodies = [{"toolUseId": id, "content": self.user(text, image)["content"]} for id, text in results]
        return [user([{"toolResult": body} for body in bodies])]


class Vercel:
    def user(self, text, image=False):
        picture = {"type": "image", "image": PIXELS, "mediaType": "image/png"}
        return user([{"type": "text", "text": text}, *([picture] * image)])

    def reply(self, text, calls=(), thinking=None, seal=None):
        signed = {"providerOptions": {"anthropic": {"signature": seal}}}
        parts = [{"type": "reasoning", "text": thinking} | signed] if thinking else []
        parts += [{"type": "text", "text": text}] if text else []
        parts += [{"type": "tool-call", "toolCallId": id, "toolName": "look", "input": given} for id, given in calls]
        return [assistant(parts)]

    def results(self, results, image=False):
        def output(text):
            picture = {"type": "image-data", "data": PIXELS, "mediaType": "image/png"}
            value = [{"type": "text", "text": text}, picture] if image else text
            return {"type": "content" if image else "text", "value": value}

        parts = [
            {"type": "tool-result", "toolCallId": id, "toolName": "look", "output": output(text)}
            for id, text in results
        ]
        return [{"role": "tool", "content": parts}]


class Ollama:
    """Its calls have no ids, so results pair in order."""

    def user(self, text, image=False):
        return user(text) | ({"images": [PIXELS]} if image else {})

    def reply(self, text, calls=(), thinking=None, seal=None):
        fields = {
            "thinking": thinking,
            "tool_calls": [{"function": {"name": "look", "arguments": given}} for _, given in calls],
        }
        return [assistant(text or "", **{field: value for field, value in fields.items() if value})]

    def results(self, results, image=False):
        return [{"role": "tool", "tool_name": "look", "content": text} for _, text in results]


class AnthropicHosted(Anthropic):
    """Each round starts a hosted call too. It is a program that makes the calls, or a search beside them."""

    def __init__(self):
        self._ids, self.running = itertools.count(), None

    def reply(self, text, calls=(), thinking=None, seal=None):
        [message] = super().reply(text, calls, thinking, seal)
        blocks, at, number = message["content"], bool(thinking), next(self._ids)
        if self.running:
            blocks.insert(at, hosted_result(self.running))
            self.running = None
        elif calls:
            self.running = f"srvtoolu_{number}"
            blocks.insert(at, hosted_call(self.running))
            caller = {"caller": {"type": "code_execution_20250825", "tool_id": self.running}} if number % 2 else {}
            blocks[-len(calls) :] = [block | caller for block in blocks[-len(calls) :]]
        return [message]


class ResponsesAsync(Responses):
    """The first call of each round is async."""

    def reply(self, text, calls=(), thinking=None, seal=None):
        items = super().reply(text, calls, thinking, seal)
        if calls:
            items[-len(calls)] |= {"async": True}
        return items


def hosted_call(id):
    return {"type": "server_tool_use", "id": id, "name": "code_execution", "input": {"code": "print(6 * 7)"}}


def hosted_result(id):
    outcome = {"type": "code_execution_result", "stdout": "42", "stderr": "", "return_code": 0, "content": []}
    return {"type": "code_execution_tool_result", "tool_use_id": id, "content": outcome}


SHAPES = [Chat, Anthropic, Responses]  # those that the gateway and the adapters meet, and that one history may mix
OTHER_SHAPES = [Gemini, Bedrock, Vercel, Ollama]
LINKED_KINDS = [AnthropicHosted, ResponsesAsync]
