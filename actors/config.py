"""The daemon's options, defined once: each field is a flag, a `RECENTD_*` variable and a key of the TOML file."""

from pathlib import Path
from typing import Any, Literal

import attrs

from recentd.protocol.address import default_data, default_socket
from recentd.protocol.policy import MAX_BUDGET, MIN_BUDGET


class StartupError(Exception):
    """Why the daemon cannot start, in one line."""


def _option(default: Any, text: str, *, low: float | None = None, high: float | None = None) -> Any:
    return attrs.field(default=default, metadata={"help": text, "low": low, "high": high})


def _secret(what: str) -> Any:
    """It has no flag and no TOML key: it comes from its variable, or from the file that the option NAME_file names."""
    return attrs.field(default=None, repr=False, metadata={"secret": what})


@attrs.frozen(kw_only=True)
class Config:
    socket: Path = _option(attrs.Factory(default_socket), "The Unix socket to listen on.")
    socket_group: str | None = _option(None, "A group, by name or number, whose members may use the socket too.")
    data: Path = _option(attrs.Factory(default_data), "The folder for the database and the recent.json files.")
    store: str | None = _option(None, "A postgresql:// URL to keep conversations in, instead of SQLite.")
    budget: int = _option(32_000, "The default token budget of a context.", low=MIN_BUDGET, high=MAX_BUDGET)
    llm_url: str | None = _option(None, "The summarising model's base URL. Without one, the built-in digest is used.")
    llm_model: str | None = _option(None, "The summarising model's name.")
    llm_api: Literal["openai", "anthropic"] = _option("openai", "The API that the URL speaks.")
    llm_api_key_file: Path | None = _option(None, "A file that holds the API key; or set RECENTD_LLM_API_KEY.")
    llm_input_tokens: int = _option(8_000, "The largest request to send to the model.", low=1_000)
    llm_concurrency: int = _option(8, "How many model requests may run at once.", low=1, high=1_024)
    llm_timeout: float = _option(120.0, "Seconds that one model request may take.", low=0.01)
    embed_url: str | None = _option(None, "An OpenAI-compatible embeddings URL, to search by meaning as well.")
    embed_model: str | None = _option(None, "The embedding model's name.")
    embed_api_key_file: Path | None = _option(None, "A file that holds its API key; or set RECENTD_EMBED_API_KEY.")
    http_port: int | None = _option(
        None, "Serve the gateway and the JSON API on this port; 0 takes a free one.", low=0, high=65_535
    )
    http_host: str = _option("127.0.0.1", "The address for --http-port. Any but loopback needs a token.")
    http_token_file: Path | None = _option(None, "A file that holds the HTTP token; or set RECENTD_HTTP_TOKEN.")
    http_budget: int = _option(
        100_000, "The gateway's default budget, tools and system prompt included.", low=MIN_BUDGET, high=MAX_BUDGET
    )
    http_scope: Literal["key", "single"] = _option(
        "key", "Keep each API key's conversations apart, or take all callers as a single user whose key may change."
    )
    upstream_openai: str | None = _option(None, "Where the gateway sends OpenAI's API, as https://api.openai.com/v1.")
    upstream_anthropic: str | None = _option(None, "Where it sends Anthropic's API, as https://api.anthropic.com.")
    metrics_port: int | None = _option(None, "Serve Prometheus metrics on this loopback port.", low=1, high=65_535)
    log_level: Literal["debug", "info", "warning", "error"] = _option("info", "The least severe level to log.")
    log_format: Literal["text", "json"] = _option("text", "How to write log lines.")
    llm_api_key: str | None = _secret("API key")
    embed_api_key: str | None = _secret("embeddings API key")
    http_token: str | None = _secret("HTTP token")
