"""The writer's second duty: keeping each recent.json close behind its conversation.

One task changes the files, a message at a time, beside the task that commits. A stored window always fits, so a file is
made from the store alone, and only names wait in memory.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import attrs
import trio

from recentd.actors.conversation.loading import load_window
from recentd.actors.runtime import threads
from recentd.actors.runtime.events import Monitor, log
from recentd.protocol.errors import RecentdError, StorageFailed
from recentd.protocol.policy import Policy
from recentd.storage.recent_files import RecentFiles
from recentd.storage.records import Head
from recentd.storage.store import Store

DELAY_SECONDS = 1.0
_AT_ONCE = 8
_REPAIR_PAGE = 500
# Seconds of rest for each second of work: a tenth of the time at most, and less while turns need it.
_REST, _REST_UNDER_LOAD = 9, 30
_LOAD_SECONDS = 0.01


@attrs.frozen
class _WriteFiles:
    names: Iterable[str]  # read only when the message is served, so that a file removed meanwhile is not among them
    most: int | None = None


@attrs.frozen
class _RemoveFile:
    name: str


@attrs.frozen
class _Sweep:
    pass


@attrs.define
class _Pending:
    message: _WriteFiles | _RemoveFile | _Sweep
    done: trio.Event = attrs.Factory(trio.Event)
    error: Exception | None = None


class RecentJsonWriter:
    def __init__(
        self, store: Store, files: RecentFiles, default: Policy, monitor: Monitor, idle_seconds: Callable[[], float]
    ) -> None:
        self._store = store
        self._files = files
        self._default = default
        self._monitor = monitor
        self._idle_seconds = idle_seconds
        self._send, self._inbox = trio.open_memory_channel[_Pending](0)
        self._outdated: dict[str, None] = {}  # oldest first
        self._to_repair: dict[str, None] = {}  # outdated since before the start; a page at most, so a stop is quick
        self._marked = trio.Event()
        self._failing = False

    def mark_outdated(self, name: str) -> None:
        """The file will be written soon."""
        self._outdated[name] = None
        self._marked.set()

    async def write(self, name: str) -> None:
        """Writes the file now, or removes it if its conversation is gone. A failure is logged, and tried again."""
        await self._ask(_WriteFiles([name]))

    async def remove(self, name: str) -> None:
        try:
            await self._ask(_RemoveFile(name))
        except OSError as error:
            raise StorageFailed(f"cannot remove its recent.json: {error.strerror}") from None

    async def sweep(self) -> None:
        """Follows, for some of the files, what other daemons have deleted, redacted or otherwise changed."""
        try:
            await self._ask(_Sweep())
        except (RecentdError, OSError):
            pass  # the next call tries again
        except Exception:
            log.exception("cannot compare the recent.json files with the store")

    async def repair(self, *, create_missing: bool) -> None:
        """A kill or another default budget leaves files behind their conversations, and a restore leaves none."""

        def outdated(heads: list[Head]) -> list[str]:
            wanted = [head for head in heads if create_missing or self._files.exists(head.name)]
            return self._files.outdated(wanted, self._default.budget)

        after = 0
        try:
            while heads := await threads.read(partial(self._store.heads, after, _REPAIR_PAGE)):
                self._to_repair = dict.fromkeys(await threads.read(partial(outdated, heads)))
                while self._to_repair:
                    await self._write_some_and_rest(self._to_repair)
                after = heads[-1].id
        except Exception as error:
            log.warning("cannot look for outdated recent.json files", exc_info=not isinstance(error, RecentdError))

    def stop(self) -> None:
        """`run` returns once every outdated file is written."""
        self._send.close()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._write_outdated)
            async for pending in self._inbox:
                try:
                    await self._serve(pending.message)
                except Exception as error:
                    pending.error = error
                pending.done.set()
            nursery.cancel_scope.cancel()
        await self._serve(_WriteFiles(self._outdated | self._to_repair))

    async def _ask(self, message: _WriteFiles | _RemoveFile | _Sweep) -> None:
        pending = _Pending(message)
        await self._send.send(pending)
        await pending.done.wait()
        if pending.error:
            raise pending.error

    async def _serve(self, message: _WriteFiles | _RemoveFile | _Sweep) -> None:
        match message:
            case _WriteFiles():
                names = list(itertools.islice(message.names, message.most))
                self._unmark(names)
                moved, failed = await trio.to_thread.run_sync(self._write_files, names)
                for name, path in moved.items():
                    self._monitor.publish("foreign_file", name, moved_to=path)
                for name in failed:
                    self.mark_outdated(name)
            case _RemoveFile():
                self._unmark([message.name])
                await trio.to_thread.run_sync(self._files.remove, message.name)
            case _Sweep():
                for name in await trio.to_thread.run_sync(
                    self._files.sweep, self._store.heads_of, self._default.budget
                ):
                    self.mark_outdated(name)

    def _unmark(self, names: Iterable[str]) -> None:
        for name in names:
            self._outdated.pop(name, None)
            self._to_repair.pop(name, None)

    async def _write_outdated(self) -> None:
        try:
            while True:
                if not self._outdated:
                    self._marked = trio.Event()
                    await self._marked.wait()
                await trio.sleep(DELAY_SECONDS)
                for _ in range(0, len(self._outdated), _AT_ONCE):
                    await self._write_some_and_rest(self._outdated)
        except trio.ClosedResourceError:
            pass  # `run` writes the rest

    async def _write_some_and_rest(self, names: Iterable[str]) -> None:
        began = trio.current_time()
        await self._ask(_WriteFiles(names, _AT_ONCE))
        rest = _REST_UNDER_LOAD if self._idle_seconds() < _LOAD_SECONDS else _REST
        await trio.sleep(rest * min(trio.current_time() - began, DELAY_SECONDS))

    def _write_files(self, names: Sequence[str]) -> tuple[dict[str, str], list[str]]:
        """Returns where foreign files were moved, and the names to try again."""
        moved, failed = {}, []
        for name in names:
            try:
                loaded = load_window(self._store, name, self._default)
                if loaded is None:
                    self._files.remove(name)
                else:
                    messages = loaded.window.messages() if loaded.window.fits else []
                    if aside := self._files.write(loaded.head, self._default.budget, messages):
                        moved[name] = str(aside)
                self._failing = False
            except Exception as error:
                expected = isinstance(error, OSError | RecentdError)
                if not self._failing:
                    fields = {"conversation": name, "error": str(error) if expected else type(error).__name__}
                    log.warning("cannot write recent.json", extra={"fields": fields})
                self._failing = True
                failed += [name] if expected else []
        return moved, failed
