"""Whether a model's text is a summary at all. Its length is judged by the caller, who can ask for a shorter one."""

import re
from collections.abc import Collection

_THINKING_OPENS = re.compile(r"<(think|thinking|thought|reasoning|analysis|scratchpad)>", re.IGNORECASE)
_THINKING_CLOSES = re.compile(r"</(think|thinking|thought|reasoning|analysis|scratchpad)>", re.IGNORECASE)
_FENCED = re.compile(r"```[\w-]*\n((?:(?!\n```).)*)\n?```", re.DOTALL)
# Prose may come before and after, but the tag opens a line or follows a colon. A chat reply has it mid-sentence.
_OPEN_TAG = re.compile(r"(?:[^<]*[\n:：] *)?<summary>", re.IGNORECASE)
_CLOSED = re.compile(r"(.*)</summary>(?: *\n[^<]*)?", re.DOTALL | re.IGNORECASE)
_TITLE = re.compile(
    r"(?:[^\n:：]{0,80}\b(?:summary|memo)\b[^\n:：]{0,60}|[#* ]*(?:摘要|总结))[:：]\**\s*|[#* ]*summary\**\n\s*",
    re.IGNORECASE,
)
# A summary speaks about the participants. A chat reply speaks as one of them, or writes their next turns.
_PARTICIPANT = re.compile(r"\b(?:user|assistant|customer|conversation)\b|用户|助手|对话|ユーザー", re.IGNORECASE)
_QUOTATION = re.compile(r'"[^"\n]{0,400}"|“[^”\n]{0,400}”|「[^」\n]{0,400}」|`[^`\n]{0,400}`')
_CHAT = re.compile(
    r"\A(?:sure|of course|certainly|hello|hi|hey|thanks|thank you|ok|okay|yes|no)[,.!]|[?？]\Z"
    r"|\b(?:(?-i:I)|me|my|we|you|your)\b|[我你您]|^(?:user|human|assistant)[:：]",
    re.IGNORECASE | re.MULTILINE,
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


def summary_in(reply: str, speakers: Collection[str] = ()) -> str:
    """The summary in a reply that ended normally. Small models leave out one tag, or both. Raises Rejected."""
    reply = reply.strip()
    if not reply:
        raise Rejected("the reply is blank")
    answer = _without_thinking(reply)
    if not answer:
        raise Rejected("the reply is reasoning alone")
    if fenced := _FENCED.fullmatch(answer):
        answer = fenced[1].strip()
    open_tag = _OPEN_TAG.match(answer)
    heading = open_tag or _TITLE.match(answer)
    summary = answer[heading.end() :].strip() if heading else answer
    closed = _CLOSED.fullmatch(summary)
    summary = closed[1].strip() if closed else summary
    if _REFUSAL.match(answer) or (len(summary) < _REFUSAL_CHARS and _REFUSAL.match(summary)):
        raise Rejected("the model refused")
    if fenced := _FENCED.fullmatch(summary):
        summary = fenced[1].strip()
    if not any(map(str.isalnum, summary)) or (len(summary) < 40 and _PLACEHOLDER.fullmatch(summary)):
        raise Rejected("the summary is blank")
    if _OUR_MARKUP.search(summary):
        raise Rejected("the reply copies or continues the conversation")
    if not (open_tag or _reads_as_summary(summary, speakers, titled=bool(heading or closed))):
        raise Rejected("the reply is not inside <summary> tags, and does not read as a summary")
    return summary


def _reads_as_summary(text: str, speakers: Collection[str], *, titled: bool) -> bool:
    unquoted = _QUOTATION.sub('""', text)
    if _CHAT.search(unquoted) or "summary>" in text:
        return False
    return titled or bool(_PARTICIPANT.search(unquoted)) or any(name in unquoted for name in speakers)


def _without_thinking(text: str) -> str:
    # Some chat templates open the block themselves, so that the reply has only its closing tag.
    start = 0
    while not text.startswith("<summary>", start) and (closing := _THINKING_CLOSES.search(text, start)):
        start = closing.end()
        while text[start : start + 1].isspace():
            start += 1
    return "" if _THINKING_OPENS.match(text, start) else text[start:]
