"""What a request's headers say about who sent it."""

from difflib import get_close_matches

from recentd.actors.config import Config
from recentd.actors.servers.http.access import without_bearer
from recentd.actors.servers.http.errors import bad_request
from recentd.protocol.gateway import Caller
from recentd.protocol.policy import MAX_BUDGET, MIN_BUDGET

_OWN_HEADERS = ("x-recentd-conversation", "x-recentd-budget", "x-recentd-owner", "x-recentd-token")
_CREDENTIAL_ENDINGS = (
    b"authorization", b"api-key", b"apikey", b"subscription-key", b"virtual-key", b"auth-token", b"access-token",
)  # fmt: skip
# Of Claude Code, Codex, opencode and pi. The first that is present counts, so a sub-agent's own id comes early.
_SESSION_HEADERS = (
    b"x-claude-code-agent-id", b"x-claude-code-session-id", b"thread-id", b"session-id", b"session_id",
    b"x-opencode-session-id", b"x-session-id", b"x-session-affinity",
)  # fmt: skip


def caller_of(headers: dict[bytes, bytes], query: bytes, config: Config) -> Caller:
    """Raises Refusal for a header of ours that is mistyped or makes no sense."""
    own = {name.decode(): _text(name, value) for name, value in headers.items() if name.startswith(b"x-recentd-")}
    if unknown := next((name for name in own if name not in _OWN_HEADERS), None):
        raise bad_request(
            f"unknown header {unknown}; did you mean {get_close_matches(unknown, _OWN_HEADERS, 1, 0)[0]}?"
        )
    session = next(filter(None, map(headers.get, _SESSION_HEADERS)), None)
    return Caller(
        credential=_credential(headers, query) if config.http_scope == "key" else None,
        budget=_budget(own["x-recentd-budget"]) if "x-recentd-budget" in own else config.http_budget,
        conversation=own.get("x-recentd-conversation"),
        session=session.decode("latin-1") if session else None,
        owner=own.get("x-recentd-owner"),
    )


def _credential(headers: dict[bytes, bytes], query: bytes) -> bytes:
    """Every key that the provider will see. It is the same whichever header or parameter carries a key."""
    parameters = (parameter.partition(b"=")[::2] for parameter in query.split(b"&"))
    keys = {
        without_bearer(value)
        for name, value in (*headers.items(), *parameters)
        if (name == b"key" or name.lower().replace(b"_", b"-").endswith(_CREDENTIAL_ENDINGS))
        and name != b"proxy-authorization"
    }
    return b"\n".join(sorted(keys))


def _text(name: bytes, value: bytes) -> str:
    try:
        if (text := value.decode()) and text.isprintable():
            return text
    except UnicodeDecodeError:
        pass
    raise bad_request(f"{name.decode()} must be printable text in UTF-8, and not empty")


def _budget(text: str) -> int:
    if text.isascii() and text.isdigit() and len(text) < 20 and MIN_BUDGET <= int(text) <= MAX_BUDGET:
        return int(text)
    raise bad_request(f"x-recentd-budget must be a whole number from {MIN_BUDGET} to {MAX_BUDGET}")
