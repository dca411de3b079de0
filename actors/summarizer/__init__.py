"""What turns messages into a memo: a model over HTTP, or the built-in digest."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from recentd.actors.config import Config, StartupError
from recentd.actors.summarizer.extractive import DigestSummarizer
from recentd.actors.summarizer.interface import Summarizer
from recentd.actors.summarizer.model import ModelSummarizer


@asynccontextmanager
async def open_summarizer(config: Config) -> AsyncIterator[Summarizer]:
    """The summariser that `config` asks for. Raises StartupError for settings that cannot work."""
    if not config.llm_url:
        if config.llm_model:
            raise StartupError("--llm-model needs --llm-url, the base URL of the server that runs it")
        yield DigestSummarizer()
        return
    from recentd.actors.llm.apis import open_provider  # a daemon without a model never loads httpx

    async with open_provider(config) as provider:
        yield ModelSummarizer(
            provider,
            input_tokens=config.llm_input_tokens,
            timeout=config.llm_timeout,
            concurrency=config.llm_concurrency,
        )
