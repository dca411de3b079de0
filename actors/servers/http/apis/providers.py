"""What a provider's APIs share: how a base URL is written, and the shape of an error."""

from abc import ABC, abstractmethod

import msgspec

from recentd.actors.servers.http.errors import Refusal


class Provider(ABC):
    name: str
    option: str

    @abstractmethod
    def upstream_path(self, base: bytes, path: bytes) -> bytes:
        """Where a client's path leads, from the path of a base URL that is written as for the provider's own SDK."""

    @abstractmethod
    def error_body(self, refusal: Refusal) -> bytes: ...


class _OpenAI(Provider):
    name = "OpenAI"
    option = "--upstream-openai"

    def upstream_path(self, base: bytes, path: bytes) -> bytes:
        return base + without_version(path)

    def error_body(self, refusal: Refusal) -> bytes:
        kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
        error = {"message": f"recentd: {refusal.message}", "type": kind, "param": None, "code": refusal.code}
        return msgspec.json.encode({"error": error})


_ANTHROPIC_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    503: "overloaded_error",
    504: "timeout_error",
}


class _Anthropic(Provider):
    name = "Anthropic"
    option = "--upstream-anthropic"

    def upstream_path(self, base: bytes, path: bytes) -> bytes:
        """Anthropic's SDKs add /v1 to a base URL, and Vercel's expects it there. Either may be on either side."""
        return base.removesuffix(b"/v1") + (b"/v1" + path if path.startswith((b"/messages", b"/models")) else path)

    def error_body(self, refusal: Refusal) -> bytes:
        kind = _ANTHROPIC_ERRORS.get(refusal.status, "api_error" if refusal.status >= 500 else "invalid_request_error")
        return msgspec.json.encode({"type": "error", "error": {"type": kind, "message": f"recentd: {refusal.message}"}})


def without_version(path: bytes) -> bytes:
    return path.removeprefix(b"/v1") if (path + b"/").startswith(b"/v1/") else path


OPENAI, ANTHROPIC = _OpenAI(), _Anthropic()
