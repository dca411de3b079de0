"""N.E.K.O's recent history: a memo in a leading system entry, then the messages that it does not cover."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from recentd.protocol.messages import read
from recentd.scripts.transcripts.langchain import Entry, to_entries
from recentd.scripts.transcripts.transcript import Transcript

_ENGLISH = "Memo from prior conversations"
# By the script that a memo is written in. Japanese comes before Chinese, whose characters it shares.
_PREFIXES_BY_SCRIPT = {
    "[\u3040-\u30ff]": "以前の会話のメモ",
    "[\uac00-\ud7af]": "이전 대화의 메모",
    "[\u4e00-\u9fff]": "先前对话的备忘录",
    "[\u0400-\u04ff]": "Заметки из предыдущих разговоров",
}
_PREFIXES = (
    _ENGLISH,
    *_PREFIXES_BY_SCRIPT.values(),
    "先前對話的備忘錄",
    "Notas de conversaciones previas",
    "Notas de conversas anteriores",
)
_PREFIX = re.compile(rf"\s*(?:{'|'.join(_PREFIXES)})\s*[:：]\s*")
_NO_MEMO = ("None.", "无。", "なし。", "없음.", "нет.")


def files_in(folder: Path) -> list[Path]:
    """The recent histories in a memory folder, or in one character's. Their other files are no conversations."""
    patterns = ("recent.json", "*/recent.json", "recent_*.json")
    return [path for pattern in patterns for path in sorted(folder.glob(pattern)) if not _is_metadata(path)]


def _is_metadata(path: Path) -> bool:
    return path.name == "recent_meta.json" and path.with_name("recent.json").exists()


def character_of(path: Path) -> str | None:
    """Whose history a file holds, if it is named as N.E.K.O names them."""
    if path.name == "recent.json":
        return unquote(Path(os.path.abspath(path)).parent.name) or None
    named = re.fullmatch(r"recent_(.+)\.json", path.name)
    return named[1] if named else None


def folder_name(character: str) -> str:
    """The name itself, but for what would lead out of the folder or hide it, which is percent-encoded."""
    return re.sub(r"^\.|[/\\%\x00-\x1f\x7f]", lambda match: f"%{ord(match[0]):02X}", character)


def has_memo_prefix(text: str) -> bool:
    return _PREFIX.match(text) is not None


def memo_in(text: str) -> str:
    """The memo in a leading system entry; empty if the entry says that there is none."""
    prefix = _PREFIX.match(text)
    memo = text[prefix.end() if prefix else 0 :].strip()
    return "" if memo in _NO_MEMO else memo


def to_recent(transcript: Transcript) -> list[Entry]:
    """The newest memo, any system prompt, and the messages after the memo."""
    memo = transcript.memos[-1] if transcript.memos else None
    messages = transcript.messages
    system = next((index for index, message in enumerate(messages) if read(message).role != "system"), len(messages))
    prompt = messages[:system] if transcript.current_system is None else transcript.current_system
    kept = prompt + messages[max(system, memo.covered if memo else 0) :]
    entries = [entry for message in kept for entry in to_entries(message)]
    if not memo and not prompt:
        return entries
    # Without a memo before it, a system prompt would be taken for one.
    text = memo.text if memo else _NO_MEMO[0]
    prefix = next((prefix for script, prefix in _PREFIXES_BY_SCRIPT.items() if re.search(script, text)), _ENGLISH)
    return [{"type": "system", "data": {"content": f"{prefix}: {text}"}}, *entries]
