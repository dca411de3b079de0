"""`recentd serve`."""

import signal

import click

from recentd.actors.config import Config
from recentd.actors.runtime.logs import configure_logging
from recentd.scripts.cli.options import config_options


@click.command("serve")
@config_options
def serve_command(config: Config) -> None:
    """Run the daemon until SIGTERM or Ctrl-C.

    A flag wins over its variable, and a variable over the file. The model's API key comes from RECENTD_LLM_API_KEY
    or --llm-api-key-file.
    """
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # until the daemon takes it over, there is nothing to clean up
    from recentd.actors.daemon import run  # slow, and not needed for --help or a bad option

    configure_logging(config.log_level, config.log_format)
    run(config)
