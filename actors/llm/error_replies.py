"""Turning a provider's error reply into one of the classes in `errors`.

A server's own words may echo the key or the conversation, so they are matched but never put in a message.
"""

import math
import re
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from typing import Any

from recentd.actors.llm.errors import BadRequest, EndpointFault, InputFault, ModelError, TooLong
from recentd.actors.runtime import clock

MAX_RETRY_AFTER = 3_600.0
_READ_CHARS = 400  # a server says what is wrong first, and may then quote the request

_TOO_LONG = re.compile(
    r"context_length_exceeded|exceed_context_size_error|request.too.large|maximum context length|context length is only"
    r"|prompt is too long|exceed context limit|exceeds the available context size|context size has been exceeded"
    r"|input tokens exceed the configured limit|exceeds the maximum number of tokens allowed"
    r"|longer than the (?:context|maximum model) length|exceeds the context (?:length|window)"
    r"|max_(?:completion_)?tokens'? is too large|maximum allowed number of output tokens"
)
_NO_CREDIT = re.compile(
    r"insufficient_quota|credit.balance|spend_limit|usage_limit_exceeded|api usage limits|billing_error"
)
_BAD_KEY = re.compile(
    r"invalid_api_key|authentication_error|api key (?:not valid|expired)|(?:incorrect|invalid) api key"
)
_NO_MODEL = re.compile(
    r"model_not_found|not_found_error model|(?:invalid|unknown) model|not a valid model"
    r"|\bmodel\b.{0,100}(?:not found|not exist)"
)
_RETRY_DELAY = re.compile(r"'retryDelay': '([\d.]{1,20})s'")  # Gemini's, in place of the header
_MODERATED = re.compile(r"moderation|flagged|content_filter|content_policy")


def error_in(body: Any) -> Any:
    """The error that a body holds, whatever its status, or None."""
    if isinstance(body, list) and body:
        body = body[0]
    if not isinstance(body, dict):
        return None
    return body if body.get("object") == "error" else body.get("error") or None


def classify_error(status: int, headers: Mapping[str, str], error: Any) -> ModelError:
    fields = error if isinstance(error, dict) else {"message": error or ""}
    said = str(fields.get("message", ""))[:_READ_CHARS]
    if isinstance(metadata := fields.get("metadata"), dict) and metadata.get("raw"):
        said += f" {str(metadata['raw'])[:_READ_CHARS]}"  # OpenRouter passes on its provider's error here
    searchable = " ".join(
        [*(str(fields.get(key, ""))[:_READ_CHARS] for key in ("details", "code", "type")), said]
    ).lower()
    if delay := _RETRY_DELAY.search(str(fields.get("details", ""))):
        headers = {"retry-after": delay[1], **headers}
    http = f"HTTP {status}"
    if status < HTTPStatus.MULTIPLE_CHOICES:
        http += " with an error"
        status = code if isinstance(code := fields.get("code"), int) and code >= 400 else 500

    def lasting(advice: str) -> EndpointFault:
        return EndpointFault(f"{advice} ({http})", retry_after=retry_after(headers), lasting=True)

    if status == 402 or _NO_CREDIT.search(searchable):
        return lasting("the account has no credit or has reached its spending limit")
    if status == 401 or _BAD_KEY.search(searchable):
        return lasting("the API key is missing or was refused; check RECENTD_LLM_API_KEY or --llm-api-key-file")
    if status == 413 or _TOO_LONG.search(searchable):
        return TooLong(f"the request is too long for the model ({http})")
    if status < 500 and _MODERATED.search(searchable):
        return InputFault(f"the provider's content filter refused the conversation ({http})")
    if status == 403:
        return lasting("the API key may not use this model, or not from here")
    if _NO_MODEL.search(searchable):
        return lasting("the server has no such model; check --llm-model")
    if status < 400 or status in (404, 405, 407, 410):
        return lasting("there is no such API at that address; check --llm-url (it often ends in /v1) and --llm-api")
    should_retry = headers.get("x-should-retry")
    if status >= 500 or status in (408, 409, 429) or should_retry == "true":
        what = "the rate limit was reached" if status == 429 else "the server failed or is overloaded"
        seconds, no_retry = retry_after(headers), should_retry == "false"
        return EndpointFault(f"{what} ({http})", retry_after=seconds, lasting=no_retry, throttled=status == 429)
    return BadRequest(f"the server refused the request ({http})", said)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Seconds to wait, from `retry-after-ms` or from `Retry-After` as seconds or a date."""
    value = headers.get("retry-after", "")
    seconds = _number(headers.get("retry-after-ms", "")) / 1_000
    if math.isnan(seconds):
        seconds = _number(value)
    if math.isnan(seconds):
        seconds = _seconds_until(value)
    return None if math.isnan(seconds) else min(max(seconds, 0.0), MAX_RETRY_AFTER)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _seconds_until(date: str) -> float:
    try:
        parsed = parsedate_tz(date)
        return mktime_tz(parsed) - clock.now() if parsed else math.nan
    except (ValueError, OverflowError):
        return math.nan
