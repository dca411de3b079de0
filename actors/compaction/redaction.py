"""Hiding credentials and card numbers in what recentd derives from messages or sends to a summariser.

Only well-known formats are matched, so order numbers, UUIDs and hashes stay. Each pattern takes linear time.
"""

import re
from collections.abc import Iterator

REDACTED = "[redacted]"

# How far outside a slice a secret that reaches into it is looked for.
_CHARS_BEFORE, _CHARS_AFTER = 4_096, 512

# A word also starts after an escaped line break, a percent escape or a terminal colour.
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2})|(?<=[0-9]m))"
_VENDOR_TOKEN = re.compile(
    _WORD_START
    + r"""(?:
      sk-(?=[\w-]{0,60}[0-9A-Z])[\w-]{20,}+                       # OpenAI, Anthropic, OpenRouter, DeepSeek
    | [sr]k_(?:live|test)_\w{16,}+ | whsec_[\w+/=]{24,}+          # Stripe
    | gh[pousr]_\w{30,}+ | github_pat_\w{30,}+ | gl(?:pat|rt|dt|ptt)-[\w.-]{19,}[\w-]
    | (?:AKIA|ASIA)[A-Z0-9]{16}\b                                 # AWS
    | AIza[\w-]{35,}+ | ya29\.[\w.-]{20,}[\w-] | GOCSPX-[\w-]{20,}+  # Google
    | (?:xox[abeprs]|xapp)-\d[\w-]{16,}+ | hooks\.slack\.com/services/[\w/]{20,}+
    | discord(?:app)?\.com/api/webhooks/\d++/[\w-]{30,}+
    | (?:hf_|gsk_|r8_|npm_|xai-|pplx-|sk_|ntn_|lin_api_|do[opr]_v1_|shp(?:at|ca|pa|ss)_|sbp_)[A-Za-z0-9]{30,}+
    | (?:pypi-AgE|dckr_pat_|nvapi-|tvly-|lsv2_|pcsk_|hvs\.|ATATT3|AGE-SECRET-KEY-1)[\w=-]{24,}+
    | dapi[0-9a-f]{32} | SG\.[\w-]{22}\.[\w-]{43}                 # Databricks, SendGrid
    | (?:bot)?\d{8,10}:AA[\w-]{33}                                # Telegram
    | eyJ(?:(?!eyJ)[\w-]){10,2000}\.[\w.-]{15,}[\w-]              # JWT
    )""",
    re.ASCII | re.VERBOSE,
)
_URL_PASSWORD = re.compile(r"""://[^\s:/?#@"'<>]{0,256}+:([^\s/?#"'<>]{1,256})@(?=[\w\[])""")

# Other commands have a -u too, so it is only read up to a pipe, an && or a line that starts another command.
_CURL_COMMAND = re.compile(
    r"""curl(?:\.exe)?\s(?:\w++|'[^']*+'|"[^"]*+"|.)*?(?=&&| \| |(?<![\\\r])(?:\r?\n|\\n)[a-z$]|\Z)""", re.DOTALL
)
_CURL_PASSWORD = re.compile(
    r"""(?:\s|\\[nt])(?:-[fgiIkLNOsSv]{0,9}[uU]|--(?:proxy-)?user\b)[ =]{0,9}(?:
      (\\{0,3}["'])[^\s:"']{0,256}+:(.{0,256}?)\1                  # "user:password"
    | [^\s:]{0,256}+:(?:(\\{0,3}["'])(.{0,256}?)\3                 # user:"password"
    | ((?:(?!\\{1,4}[nr"])[^\s"`]){1,4096}))                       # user:password
    )""",
    re.VERBOSE,
)

_KEY_LABEL = r"[A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_PRIVATE_KEY = re.compile(
    rf"-----BEGIN {_KEY_LABEL}(?:(?:(?!-----).){{0,16384}}-----END {_KEY_LABEL}"
    r"|(?:(?:\s|\\[nr]){1,16}[A-Za-z0-9+/=]{16,}+)+)",  # cut short by whatever printed it
    re.DOTALL,
)
_KEY_END = re.compile(f"-----END {_KEY_LABEL}")
_KEY_LINES_REVERSED = re.compile(r"(?:(?:\s|[nr]?\\){1,4}[A-Za-z0-9+/=]++)+")

# The patterns of headers and names are matched against lower case.
_AUTHORIZATION = re.compile(
    r"""(?:bearer (?=[a-z._~+/-]{0,64}\d)|authorization[\\"']{0,4}[:=] ?[\\"']{0,4}(?:bearer|basic|token) )"""
    r"([a-z0-9._~+/-]{7,}[a-z0-9_~+/-]=*)"
)
_SECRET_NAME = re.compile(
    r"(?P<name>pass(?:word|wd|phrase|(?<=_pass))|pwd|密码|secret(?:_key_base)?|token|key)"
    r"""(?:[\\"'\]*]{0,5}[ \t]{0,9}(?P<sign>=>|:=|[:：]|=(?!=)|(?<= )is:? |是)(?:\*\* )?[ \t]{0,9}"""
    r"""|(?P<tag_end>(?: [\w:-]{1,40}+=\\{0,3}["'][^"'<>]{0,256}+["']){0,4}>)| (?=[^\s-]))"""
)
_SECRET_KEY = re.compile(
    r"(?:api|access|secret|private|account|auth|signing|encryption|master|subscription|app)[ _-]?$"
)
_CURSOR = re.compile(r"(?:page|next|continuation|sync|idempotency|[be]os|pad|unk)[_-]?$")
_FLAG = re.compile(r"--[\w-]*$")
_OPENING_TAG = re.compile(r"<[\w:.-]*$")
_ELEMENT_TEXT = re.compile(
    r"(?:\s|\\[nrt]){0,64}(?!\s|\\[nrt])(?:<!\[CDATA\[(.{1,256}?)\]\]>|([^<>\n]{1,256}?)(?:\s|\\[nrt]){0,64}</"
    r"|([^\s<>]{257,4096}))"  # so long that its closing tag may lie beyond the slice
)
_QUOTED = re.compile(r"""(\\{0,3}["'`])((?:\\.|[^\\\n]){0,512}?)\1""")
_BARE = re.compile(r"""(?:\\{0,3}["'`])?((?:(?![,;&]\w{1,30}=)[!#-&(-\[\]-_a-~]){1,4096})""")
_WHOLE_WORD = re.compile(r"""(?:\\{0,3}["'`])?((?:(?!\\+[nr"])[^\s"`]){1,4096})""")  # a variable's value
_PLACEHOLDER = re.compile(
    r"\$\{.*|\$[A-Z_]+|\$\(.*|[<{\[].*[>}\]]|\W*|\[redacted.*"
    r"|(?i:none|null|nil|true|false|str|string|bytes|undefined|required|optional|password)"
)
_CODE = re.compile(r"[A-Za-z_][\w.]*[(\[].*|[A-Za-z_]+(?:[._]+[A-Za-z_]+)+", re.ASCII)
_PATH = re.compile(r"[~.]*/|[A-Za-z]:")

# Only the first digit is consumed, so that a number which is no card does not hide one that overlaps it.
_CARD = re.compile(
    r"[2-6](?:(?<![A-Za-z0-9].)|(?<=\\[nrt].))(?<![0-9]\..)"
    r"(?=(\d{13,18}+|\d{3}(?:[ .\u00a0-]\d{4}){3}|\d{3}[ .\u00a0-]\d{6}[ .\u00a0-]\d{4,5}+)"
    r"(?![A-Za-z0-9])([ -]\d{3}\b)?)",
    re.ASCII,
)
_CARD_NETWORKS = re.compile(
    r"""
      (?:4\d|62|65)\d{14}(?:\d{3})? | (?:6011|64[4-9]\d)\d{12}     # Visa, UnionPay, Discover
    | (?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}  # Mastercard
    | 3[47]\d{13} | 3(?:0[0-5]|[689]\d)\d{11}                      # American Express, Diners Club
    | (?:35(?:2[89]|[3-8]\d)|220[0-4])\d{12}                       # JCB, Mir
    """,
    re.VERBOSE,
)

# Most texts hold no secret, and these tests for a substring say so many times faster than the patterns would.
_WORD_CHARS_TO_W = bytes(ord("w") if re.match(rb"[\w.:/+=-]", bytes([byte])) else 0 for byte in range(256))
_LONG_WORD = re.compile(b"w" * 20 + b"w*")
_DIGITS_TO_D = bytes.maketrans(b"0123456789d", b"dddddddddd ")
_NAME_WORDS = ("pass", "pwd", "密码", "secret", "token", "key")

# The summary request, the ledger and the user's words each ask about the same message. Hashes, so that no text stays.
_without_secrets: set[int] = set()
_MAX_REMEMBERED = 16_384

_Spans = Iterator[tuple[int, int]]


def redacted(text: str, start: int = 0, stop: int | None = None) -> str:
    """`text[start:stop]` with each secret replaced, even one that the slice cuts. The slice bounds the cost."""
    whole_text = start == 0 and stop is None
    if whole_text and (key := hash((text, len(text)))) in _without_secrets:
        return text
    start, stop, _ = slice(start, stop).indices(len(text))
    offset = max(0, start - _CHARS_BEFORE)
    around = text[offset : stop + _CHARS_AFTER]
    parts: list[str] = []
    at = start
    for first, last in sorted(_secrets(around)):
        first, last = first + offset, last + offset
        if first < stop and last > at:
            if first >= at or not parts:
                parts += [text[at:first], REDACTED]
            at = last
    if whole_text and not parts:
        if len(_without_secrets) >= _MAX_REMEMBERED:
            _without_secrets.clear()
        _without_secrets.add(key)
    return "".join([*parts, text[at:stop]])


def _secrets(text: str) -> _Spans:
    plain = text.encode("ascii", "replace")
    for word in _LONG_WORD.finditer(plain.translate(_WORD_CHARS_TO_W)):
        yield from (token.span() for token in _VENDOR_TOKEN.finditer(text, *word.span()))
    if "/" in text and "://" in text:  # one character is the quickest to look for
        yield from (url.span(1) for url in _URL_PASSWORD.finditer(text))
    if ":" in text and "-" in text and "curl" in text:
        yield from _curl_passwords(text)
    if "PRIVATE KEY" in text:
        yield from _private_keys(text)
    if b"dddd" in plain.translate(_DIGITS_TO_D):
        yield from _cards(text)
    yield from _named_secrets(text)


def _curl_passwords(text: str) -> _Spans:
    for command in _CURL_COMMAND.finditer(text):
        for option in _CURL_PASSWORD.finditer(text, *command.span()):
            start, end = option.span(option.lastindex or 0)
            if _is_secret("password", text[start:end], literal=True, ends_line=False):
                yield start, end


def _private_keys(text: str) -> _Spans:
    yield from (key.span() for key in _PRIVATE_KEY.finditer(text))
    after = 0
    for end in _KEY_END.finditer(text):  # the tail of a key, without its first line
        if lines := _KEY_LINES_REVERSED.match(text[after : end.start()][::-1]):
            yield end.start() - lines.end(), end.end()
        after = end.end()


def _named_secrets(text: str) -> _Spans:
    """Values that are secret because of their name: in a header, an assignment, JSON, XML, a query or a flag."""
    lower = text.replace("İ", "I").lower()  # the one letter whose lower case is longer
    if "bearer" in lower or "authorization" in lower:
        yield from (header.span(1) for header in _AUTHORIZATION.finditer(lower))
    at = 0
    # Looking for each word by itself is many times quicker than a search with the pattern.
    for start in sorted([start for word in _NAME_WORDS if word in lower for start in _places_of(word, lower)]):
        if start < at or not (name := _SECRET_NAME.match(lower, start)):
            continue
        at, before = name.end(), lower[max(0, name.start() - 40) : name.start()]
        if not (name["sign"] or (_OPENING_TAG if name["tag_end"] else _FLAG).search(before)) or _CURSOR.search(before):
            continue
        variable = name["sign"] == "=" and text[name.start() : at] == name["name"].upper() + "="
        ambiguous = name["name"] == "key" and not _SECRET_KEY.search(before)
        if ambiguous and not variable:
            continue
        if quoted := (_ELEMENT_TEXT if name["tag_end"] else _QUOTED).match(text, at):
            value, end = quoted[quoted.lastindex or 0], quoted.end(quoted.lastindex or 0)
        elif not name["tag_end"] and (bare := (_WHOLE_WORD if variable else _BARE).match(text, at)):
            value = bare[1].rstrip(".,:;)}'")
            end = bare.start(1) + len(value)
        else:
            continue
        ends_line = name["sign"] in (":", "=", None) and text[end : end + 1] in "\r\n\\;&"
        if ambiguous:  # such as OPENAI_KEY, but also CACHE_KEY
            secret = len(value) >= 24 and value.isalnum()
        else:
            secret = _is_secret(name["name"], value, literal=bool(quoted) or variable, ends_line=ends_line)
        if secret:
            yield end - len(value), end
        if secret or len(value) > 128:  # a long value is read once
            at = max(at, end)


def _places_of(word: str, text: str) -> Iterator[int]:
    at = -1
    while (at := text.find(word, at + 1)) >= 0:
        yield at


def _is_secret(name: str, value: str, *, literal: bool, ends_line: bool) -> bool:
    """Distinguishes a secret from the code, prose and placeholders that follow the same names."""
    password = name not in ("token", "key")
    if len(value) < (4 if password else 8) or _PLACEHOLDER.fullmatch(value) or (name == "pwd" and _PATH.match(value)):
        return False
    if literal:
        return password or " " not in value
    if _CODE.fullmatch(value):
        return False
    if not any(map(str.isdigit, value)) and len(value) < 24:
        return password and ends_line
    return True


def _cards(text: str) -> _Spans:
    for card in _CARD.finditer(text):
        for end in (card.end(2), card.end(1)):  # three more digits may belong to it
            digits = "".join(filter(str.isdigit, text[card.start() : max(0, end)]))
            if _CARD_NETWORKS.fullmatch(digits) and _passes_luhn(digits):
                yield card.start(), end
                break


def _passes_luhn(digits: str) -> bool:
    return (sum(map(int, digits[::-2])) + sum(sum(divmod(2 * int(each), 10)) for each in digits[-2::-2])) % 10 == 0
