"""LiteLLM's proxy, as the gateway's peer. It pins many packages, so it is a program on PATH and not a dependency."""

import contextlib
import json
import secrets
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import click
import psutil

KEY = f"sk-{secrets.token_hex(24)}"
_START_SECONDS = 300


@contextlib.contextmanager
def litellm_proxy(program: str, upstream: str) -> Iterator[tuple[str, int]]:
    """Its URL and its process id. It has one model, no database and no callbacks, and fetches nothing."""
    model = {"model_name": "fake", "litellm_params": {"model": "openai/fake", "api_base": upstream, "api_key": "none"}}
    command = [program, "--config", "config.yaml", "--host", "127.0.0.1", "--port", "0", "--telemetry", "False"]
    with tempfile.TemporaryDirectory(prefix="recentd-") as folder, Path(folder, "log").open("wb") as log:
        config = {"model_list": [model], "general_settings": {"master_key": KEY}}
        Path(folder, "config.yaml").write_text(json.dumps(config))
        # Outside production mode it loads any .env file above its own folder.
        environment = {"HOME": folder, "LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MODE": "PRODUCTION"}
        with subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log) as proxy:
            try:
                deadline = time.monotonic() + _START_SECONDS
                while proxy.poll() is None and time.monotonic() < deadline:
                    if port := _listening_port(proxy.pid):
                        yield f"http://127.0.0.1:{port}", proxy.pid
                        return
                    time.sleep(0.2)
                output = Path(log.name).read_text(errors="replace")
                raise click.ClickException(f"litellm did not start: {output[-300:]}")
            finally:
                proxy.kill()


def _listening_port(pid: int) -> int | None:
    sockets = psutil.Process(pid).net_connections("tcp")
    return next((each.laddr[1] for each in sockets if each.laddr and each.status == psutil.CONN_LISTEN), None)
