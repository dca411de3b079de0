"""The daemon: builds the actor tree, which docs/architecture.md draws, and takes it down in order."""

import contextlib
import faulthandler
import gc
import os
import resource
import signal
import socket
import sys
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import attrs
import trio

from recentd.actors.compaction.tokens import encoding
from recentd.actors.config import Config, StartupError
from recentd.actors.conversation.services import Services
from recentd.actors.conversation.sharing import sharing_of
from recentd.actors.router import Router
from recentd.actors.runtime import heap, threads
from recentd.actors.runtime.events import Monitor, log
from recentd.actors.runtime.locks import claim_folder
from recentd.actors.search.embedder import Embedder, Embeddings, open_embeddings
from recentd.actors.search.indexer import Indexer
from recentd.actors.servers.unix.listener import Listener
from recentd.actors.servers.unix.socket_file import claim_socket, listening
from recentd.actors.summarizer import open_summarizer
from recentd.actors.summarizer.interface import Summarizer
from recentd.actors.supervisor.actor import Supervisor
from recentd.actors.writer.actor import Writer
from recentd.protocol.errors import RecentdError
from recentd.protocol.limits import MAX_CONNECTIONS
from recentd.protocol.policy import Policy
from recentd.storage.backends import open_store
from recentd.storage.recent_files import RecentFiles
from recentd.storage.records import BreakerState
from recentd.storage.store import CannotOpen, Store

SHUTDOWN_SECONDS = 30.0
_OTHER_DESCRIPTORS = 128


def run(config: Config) -> None:
    """Serves until SIGTERM or Ctrl-C. Raises StartupError."""
    os.umask(0o077)
    heap.share_between_threads()
    # A worker thread that holds the interpreter must hand it back soon, or every turn waits for it.
    sys.setswitchinterval(0.0001)
    with claim_socket(config.socket), claim_folder(config.data):
        try:
            with contextlib.closing(open_store(config.data, config.store)) as store:
                trio.run(_serve, config, store)
        except* (StartupError, CannotOpen, RecentdError) as group:
            error: BaseException = group
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            failure = StartupError(str(error))
        else:
            return
    raise failure


@attrs.frozen
class Actors:
    router: Router
    supervisor: Supervisor
    services: Services


@contextlib.asynccontextmanager
async def open_actors(
    config: Config, store: Store, summarizer: Summarizer, embeddings: Embeddings | None = None
) -> AsyncIterator[Actors]:
    """The writer and the supervisor, running. On leaving, conversations stop first, and then the writer drains."""
    monitor, policy = Monitor(), Policy(budget=config.budget)
    breaker = BreakerState() if summarizer.local else store.breaker_state()
    writer = Writer(store, RecentFiles(config.data), policy, monitor)
    indexer = Indexer(store, writer, Embedder(embeddings, store, writer, monitor) if embeddings else None)
    services = Services(policy, store, sharing_of(store, writer), writer, indexer, summarizer, monitor)
    supervisor = Supervisor(services, config.llm_concurrency, breaker)
    router = Router(supervisor, store, monitor, data=config.data.absolute(), summarizer=summarizer.description)
    async with trio.open_nursery() as outermost:
        outermost.start_soon(writer.run)
        async with trio.open_nursery() as nursery:
            await nursery.start(supervisor.run)
            yield Actors(router, supervisor, services)
            await supervisor.stop()
        writer.stop()


async def _serve(config: Config, store: Store) -> None:
    with _stop_signal() as stop, threads.inline_time_limit():
        encoding()
        async with (
            open_summarizer(config) as summarizer,
            open_embeddings(config) as embeddings,
            open_actors(config, store, summarizer, embeddings) as actors,
        ):
            router = actors.router
            max_connections = _connection_limit(config)
            listener = Listener(router, max_connections)
            with _metrics(config.metrics_port, router), listening(config.socket, config.socket_group) as server:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(listener.run, server)
                    async with _http(config, router, max_connections) as http_url:
                        _announce(config.socket, http_url, router)
                        await stop.wait()
                        _notify("STOPPING=1")
                    await actors.supervisor.stop()
                    await listener.drain()
                    nursery.cancel_scope.cancel()
    log.info("stopped")


@contextlib.contextmanager
def _stop_signal() -> Iterator[trio.Event]:
    """Set by SIGTERM or Ctrl-C. If the daemon then fails to stop, it prints where each thread is and exits with 1.

    That is as safe as a kill, and needs neither the event loop nor the interpreter.
    """
    stop, token = trio.Event(), trio.lowlevel.current_trio_token()

    def on_signal(*_: object) -> None:
        for number in previous:
            signal.signal(number, signal.SIG_IGN)
        faulthandler.dump_traceback_later(SHUTDOWN_SECONDS, exit=True)
        token.run_sync_soon(stop.set)

    previous = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
    for number in previous:
        signal.signal(number, on_signal)
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _announce(path: Path, http_url: str | None, router: Router) -> None:
    # What start-up built lives for ever, and a turn makes no cycles: collect less, and less often.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    heap.trim()
    status = router.status()
    fields = {"socket": str(path), "store": status.store, "summarizer": status.summarizer}
    log.info("ready", extra={"fields": fields | ({"http": http_url} if http_url else {})})
    _notify("READY=1" + (f"\nX_HTTP_URL={http_url}" if http_url else ""))


def _notify(state: str) -> None:
    """systemd's readiness protocol."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager, contextlib.suppress(OSError):
            manager.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)


def _connection_limit(config: Config) -> int:
    """Raises the descriptor limit as far as needed or allowed, so that clients never starve the store of them."""
    reserved = _OTHER_DESCRIPTORS + config.llm_concurrency + (0 if config.http_port is None else _OTHER_DESCRIPTORS)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    each = 1 if config.http_port is None else 2  # a call through the gateway has a connection to its provider too
    wanted = MAX_CONNECTIONS * each + reserved
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return max(1, (allowed - reserved) // each)


def _http(config: Config, router: Router, max_connections: int) -> contextlib.AbstractAsyncContextManager[str | None]:
    if config.http_port is None:
        if config.upstream_openai or config.upstream_anthropic:
            raise StartupError("an upstream is set, but the gateway needs --http-port as well")
        return contextlib.nullcontext()
    from recentd.actors.servers.http.server import serve_http

    return serve_http(config, router, max_connections)


def _metrics(port: int | None, router: Router) -> contextlib.AbstractContextManager[None]:
    if port is None:
        return contextlib.nullcontext()
    from recentd.actors.servers.prometheus import serve_metrics

    token = trio.lowlevel.current_trio_token()
    return serve_metrics(port, lambda: trio.from_thread.run_sync(router.status, trio_token=token))
