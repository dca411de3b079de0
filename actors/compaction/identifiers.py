"""Finding the strings that must be quoted exactly to be of any use: paths, URLs, ids, codes and names in code."""

import functools
import re

import msgspec

from recentd.protocol.unspaced import HANGUL, UNSPACED

MAX_CHARS = 200
MAX_JSON_CHARS = 256 * 1024
_CACHE_SIZE = 8_192  # work on code names the same things again and again

# Scripts without spaces end an identifier, except inside a path.
_LETTER = rf"[^\W{UNSPACED}{HANGUL}]"
_CANDIDATE = re.compile(
    rf"""
    [a-z]{{2,12}}+://[^\s<>"'`()\[\]{{}}|\\\u3000-\u303f\uff00-\uffef]++
    | (?:[A-Za-z]:\\|(?:\.\./){{1,16}}|[~.]?(?<!<)/)? (?:[.@\#]|--)? {_LETTER}++
      (?: [/\\][.@]?+\w++(?=[-./\\]\w) | (?:[-.@+]|[/\\][.@]?+|(?<=\d):(?=\d\d)) {_LETTER}++ )*
    """,
    re.VERBOSE,
)
# The first kind that matches gives an identifier its weight.
_KINDS = {
    "address": (1.0, r"[a-z]+://.+|[^@]+@.+\..+"),
    "path": (1.0, r"(?:[~.]*/|[A-Za-z]:\\).*[/\\].*|.*[/\\].*\.[A-Za-z]\w{0,7}"),
    "time": (0.1, r"(?:\d{4}-\d\d-\d\dT)?\d\d?:\d\d.*"),
    "date": (0.7, r"\d{4}-\d\d-\d\d|\d\d?/\d\d?/\d{2,4}"),
    "quantity": (0.0, r"\d+[.-]\d+|\d{1,4}|\d{1,4}-?[a-z]{1,7}|(?:[A-Za-z]\.)+[A-Za-z]"),
    "expression": (0.0, r"[A-Za-z_][\w.]*\+\d{1,3}|[a-z]-\d|/\d+|(?:a-[zf]|A-[ZF]|[01]-9|_)+|\d{1,4}[+/]\d{1,3}"),
    "number": (0.5, r"\d+"),
    "numbered": (0.1, r"[A-Za-z][a-z]+\d"),
    "code": (1.0, r"(?=.*\d).{4,}|\#\d+"),
    "file": (0.5, r".*\.[a-z]{1,4}|\.[a-z][\w.-]+"),
    "folder": (0.4, r".*/.*/.*|[~.@]*/.{3,}|.*[-_@].*/.*|.*/.*[-_].*"),
    "capitals": (0.7, r"[A-Z]{5,}"),
    "symbol": (0.1, r".*[^\W_][_.]+[^\W_].*|.*[a-z][A-Z].*|--.{3,}|.*-.*-.*"),
    "acronym": (0.05, r"[A-Z]{3,4}"),
}
_KIND = re.compile("|".join(f"(?P<{name}>{pattern})" for name, (_, pattern) in _KINDS.items()))
_WEIGHTS: dict[str | None, float] = {name: weight for name, (weight, _) in _KINDS.items()}
# Skips ordinary words. Matches from a word's first digit, inner capital or inner punctuation to its end.
# It starts with a class of characters, which lets the engine skip over all others quickly.
_UNUSUAL_TAIL = re.compile(r"([-_./\\@0-9A-Z](?:(?<=[0-9])|(?<=\w[A-Z])|(?<![A-Z])[\w./-])\S*+)")
_SPACED_PATH = re.compile(r"^(?:[~.]{0,2}/|[A-Za-z]:\\)[\w./\\-]++ [\w ./\\()-]{1,150}\.\w{1,5}$", re.MULTILINE)
_SEPARATORS = re.compile(r"[\W_]+")
_decode_json = msgspec.json.Decoder(float_hook=str).decode


def find_identifiers(text: str) -> dict[str, float]:
    """Each identifier in `text`, with its weight from 0 to 1."""
    pieces = _UNUSUAL_TAIL.split(text)
    unusual = [before[before.rfind(" ") + 1 :] + rest for before, rest in zip(pieces[::2], pieces[1::2], strict=False)]
    found = {}
    for candidate in dict.fromkeys(_CANDIDATE.findall(" ".join(dict.fromkeys(unusual)))):
        name = candidate.rstrip(".,;:!?*")
        if 3 <= len(name) <= MAX_CHARS and (weight := _weight(name)):
            found[name] = weight
    return found


@functools.lru_cache(maxsize=_CACHE_SIZE)
def _weight(name: str) -> float:
    kind = _KIND.fullmatch(name)
    return _WEIGHTS[kind.lastgroup] if kind else 0.0


def spaced_paths(values: str) -> dict[str, float]:
    """The lines of `values` that are paths with spaces in them, quoted so that they read as one."""
    return {f'"{path}"': 1.0 for path in _SPACED_PATH.findall(values)}


@functools.lru_cache(maxsize=_CACHE_SIZE)
def shape(identifier: str) -> tuple[str, int]:
    """Equal for identifiers that look like members of one series."""
    return "".join(_SEPARATORS.findall(identifier)), 0 if "/" in identifier else len(identifier)


def json_values(text: str) -> str:
    """If `text` is a JSON object or array, what it holds, unescaped and without field names. Otherwise `text`."""
    if not text.startswith(("{", "[")) or len(text) > MAX_JSON_CHARS:
        return text
    try:
        pending = [_decode_json(text)]
    except (msgspec.DecodeError, RecursionError):
        return text
    values = []
    for value in pending:
        if isinstance(value, dict):
            pending += value.values()
            values += [key for key in value if not key.replace("_", "").isalpha()]  # maps are often keyed by id
        elif isinstance(value, list):
            pending += value
        else:
            values.append(str(value))
    return "\n".join(values)
