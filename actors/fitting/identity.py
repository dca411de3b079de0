"""Content decides which conversation a request continues. Headers only narrow the search.

Each prefix of a history has a hash, chained from a seed that holds the caller's scope. So equal hashes mean the same
caller and the same messages, and nothing else is ever compared.
"""

import re
from collections.abc import Iterable
from hashlib import blake2b

import attrs
import msgspec

from recentd.protocol.errors import BadRequest
from recentd.protocol.gateway import Caller
from recentd.protocol.messages import Message
from recentd.protocol.messages.editing import comparable

SINGLE_USER = "local"
_HASH_BYTES = 16
_MAX_HEADER_CHARS = 200
_NAME = re.compile(r"(gw/[^/]+/.+?)(~[0-9a-f]{12})?")
_canonical = msgspec.json.Encoder(order="sorted").encode


@attrs.frozen
class Identity:
    scope: str  # starts the names of the caller's conversations and owners
    name: str  # of a named conversation; others add a suffix to it
    owner: str | None
    seed: bytes


def identify(caller: Caller, secret: bytes) -> Identity:
    for header in (caller.conversation, caller.owner):
        if header and len(header) > _MAX_HEADER_CHARS:
            raise BadRequest(f"a conversation's or an owner's name is past the limit of {_MAX_HEADER_CHARS} characters")
    key = (
        SINGLE_USER if caller.credential is None else blake2b(caller.credential, key=secret, digest_size=12).hexdigest()
    )
    scope = f"gw/{key}/"
    session = None if caller.conversation else caller.session
    seed = blake2b(_canonical([scope, caller.conversation, session, caller.owner]), key=secret).digest()
    owner = scope + caller.owner if caller.owner else None
    return Identity(scope, scope + (caller.conversation or ""), owner, seed)


def trunk_of(name: str) -> str | None:
    """The name that a conversation of the gateway and all its branches start with. None for any other conversation."""
    match = _NAME.fullmatch(name)
    return match[1] if match else None


def branch_name(name: str, suffix: bytes) -> str:
    return f"{trunk_of(name) or name}~{suffix[:6].hex()}"


def is_unnamed(name: str) -> bool:
    return name.split("/", 2)[2].startswith("~")


def fingerprint(message: Message) -> bytes:
    """The same for messages that differ only in cache marks, the order of keys, or text given as one part."""
    return blake2b(_canonical(comparable(message)), digest_size=_HASH_BYTES).digest()


def prefix_hashes(seed: bytes, fingerprints: Iterable[bytes]) -> list[bytes]:
    return [seed := blake2b(seed + each, digest_size=_HASH_BYTES).digest() for each in fingerprints]
