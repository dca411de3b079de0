"""Whether a model's text is a summary at all. Its length is judged by the caller, who can ask for a shorter one."""

import re

_THINKING_OPENS = re.compile(r"<(think|thinking|thought|reasoning)>", re.IGNORECASE)
_THINKING_CLOSES = re.compile(r"</(think|thinking|thought|reasoning)>", re.IGNORECASE)
_FENCED = re.compile(r"```[\w-]*\n((?:(?!\n```).)*)\n?```", re.DOTALL)
# A line of courtesy may come before and after; a chat reply that happens to hold the tag is more than that.
_TAGGED = re.compile(
    r"(?:[^<\n]{1,120}\n\s*|[^<\n]{1,120}[:：] ?)?(?:```[\w-]*\n)?"
    r"<summary>(?P<summary>.*)</summary>(?:\n```)?(?:\s*\n[^<\n]{1,200})?",
    re.DOTALL | re.IGNORECASE,
)
_REFUSAL = re.compile(
    r"(?:(?:I['’]?m |I am )?sorry|I apologi[sz]e|unfortunately|as an AI[^,]*)?[,.]? ?(?:but )?"
    r"I(?: can['’]?t| cannot| won['’]?t|(?: am|['’]m) (?:unable|not able) to) "
    r"(?:help|assist|comply|summari[sz]e|provide|do that|fulfil|continue)"
    r"|(?:很|非常)?(?:抱歉|对不起)[，,]? ?我(?:无法|不能)|申し訳(?:ありません|ございません)が",
    re.IGNORECASE,
)
_REFUSAL_CHARS = 400
_PLACEHOLDER = re.compile(
    r"\W*(?:n/a|none|null|(?:the |your )?(?:summary|memo)(?: goes)?(?: here)?|unchanged|no (?:changes?|updates?)"
    r"|same as (?:above|before)|nothing (?:new|to summari[sz]e)|无|同上)?\W*",
    re.IGNORECASE,
)
_OUR_MARKUP = re.compile(r'<m from="|</?earlier_conversation>')


class Rejected(Exception):
    """Why a text is no summary, in words that do not quote it."""


def shows_reasoning(text: str) -> bool:
    return bool(_THINKING_OPENS.match(text.lstrip()))


def summary_in(reply: str) -> str:
    """The text between the summary tags. Raises Rejected."""
    reply = reply.strip()
    if not reply:
        raise Rejected("the reply is blank")
    answer = _without_thinking(reply)
    if not answer:
        raise Rejected("the reply is reasoning alone")
    tagged = _TAGGED.fullmatch(answer)
    summary = tagged["summary"].strip() if tagged else answer
    if _REFUSAL.match(answer) or (len(summary) < _REFUSAL_CHARS and _REFUSAL.match(summary)):
        raise Rejected("the model refused")
    if not tagged:
        raise Rejected("the reply is not inside <summary> tags")
    if fenced := _FENCED.fullmatch(summary):
        summary = fenced[1].strip()
    if not any(map(str.isalnum, summary)) or (len(summary) < 40 and _PLACEHOLDER.fullmatch(summary)):
        raise Rejected("the summary is blank")
    if _OUR_MARKUP.search(summary):
        raise Rejected("the reply copies or continues the conversation")
    return summary


def _without_thinking(text: str) -> str:
    # Some chat templates open the block themselves, so that the reply has only its closing tag.
    start = 0
    while not text.startswith("<summary>", start) and (closing := _THINKING_CLOSES.search(text, start)):
        start = closing.end()
        while text[start : start + 1].isspace():
            start += 1
    return "" if _THINKING_OPENS.match(text, start) else text[start:]
