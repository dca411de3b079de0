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
    metrics_port: int | None = _option(None, "Serve Prometheus metrics on this loopback port.", low=1, high=65_535)
    log_level: Literal["debug", "info", "warning", "error"] = _option("info", "The least severe level to log.")
    log_format: Literal["text", "json"] = _option("text", "How to write log lines.")
    # No flag and no TOML key: it comes from RECENTD_LLM_API_KEY or `llm_api_key_file`.
    llm_api_key: str | None = attrs.field(default=None, repr=False)
