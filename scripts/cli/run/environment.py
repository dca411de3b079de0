"""The variables by which clients find their provider: where they point now, and pointing them at the gateway."""

from collections.abc import Mapping
from typing import NamedTuple

import click


class Provider(NamedTuple):
    name: str
    variables: tuple[str, str]  # the official SDK's, and the one that LiteLLM and LangChain also read
    default: str
    path: str  # what its clients expect a base URL to end with


OPENAI = Provider("openai", ("OPENAI_BASE_URL", "OPENAI_API_BASE"), "https://api.openai.com/v1", "/v1")
ANTHROPIC = Provider("anthropic", ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"), "https://api.anthropic.com", "")


def upstream(provider: Provider, environment: Mapping[str, str]) -> str:
    """Where a client with this environment would send its requests."""
    urls = {environment.get(name, "").strip().rstrip("/") for name in provider.variables} - {""}
    if len(urls) > 1:  # a guess could send a key to the wrong host
        raise click.UsageError(f"{' and '.join(provider.variables)} differ; choose with --upstream-{provider.name}")
    return urls.pop() if urls else provider.default


def through_gateway(environment: Mapping[str, str], url: str, token: str) -> dict[str, str]:
    """Other users can reach the port, but cannot read the token in a program's environment."""
    changes = {name: f"{url}/{token}{provider.path}" for provider in (OPENAI, ANTHROPIC) for name in provider.variables}
    # For a client that takes its URL on the command line, which they can read, and the token as a header.
    changes |= {"RECENTD_RUN_URL": url, "RECENTD_RUN_TOKEN": token}
    # A proxy could not reach the gateway, and must not see its token. The daemon uses the proxy instead.
    for name in ("no_proxy", "NO_PROXY"):
        direct = environment.get(name) or environment.get(name.swapcase())
        changes[name] = direct if direct == "*" else ",".join(filter(None, (direct, "127.0.0.1")))
    return {**environment, **changes}
