"""The writer's second duty: keeping each recent.json close behind its conversation.

A stored window always fits, so a file is made from the store alone, and only names wait in memory.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import trio

from recentd.actors.conversation.loading import load_window
from recentd.actors.runtime import threads
from recentd.actors.runtime.events import Monitor, log
from recentd.protocol.errors import RecentdError
from recentd.protocol.policy import Policy
from recentd.storage.recent_files import RecentFiles
from recentd.storage.records import Head
from recentd.storage.store import Store

DELAY_SECONDS = 1.0
_AT_ONCE = 8
_SWEEP_PAGE = 500
# Seconds of rest for each second of work: a tenth of the time at most, and less while turns need it.
_REST, _REST_UNDER_LOAD = 9, 30
_LOAD_SECONDS = 0.01


class RecentJsonWriter:
    def __init__(self, store: Store, files: RecentFiles, default: Policy, monitor: Monitor) -> None:
        self._store = store
        self._files = files
        self._default = default
        self._monitor = monitor
        self._behind: dict[str, None] = {}  # oldest first
        self._outdated: dict[str, None] = {}  # since before the start; only a page of them, so that a stop is quick
        self._touched = trio.Event()
        self._turn = trio.Lock()
        self._failing = False

    def touch(self, name: str) -> None:
        self._behind[name] = None
        self._touched.set()

    async def refresh(self, wanted: Iterable[str], most: int | None = None) -> None:
        """Writes these files now, or the first `most` of them. Removes those whose conversation is gone."""
        async with self._turn:
            names = list(itertools.islice(wanted, most))  # chosen only now, because a delete may have had the turn
            for name in names:
                self._behind.pop(name, None)
                self._outdated.pop(name, None)
            with trio.CancelScope(shield=True):  # or a shutdown just now would leave these files behind
                moved, failed = await trio.to_thread.run_sync(self._write, names)
            for name, path in moved.items():
                self._monitor.publish("foreign_file", name, moved_to=path)
            for name in failed:
                self.touch(name)

    async def remove(self, name: str) -> None:
        """Done before the conversation is erased, so that a crash between the two leaves no orphaned text."""
        async with self._turn:
            self._behind.pop(name, None)
            self._outdated.pop(name, None)
            await trio.to_thread.run_sync(self._files.remove, name)

    async def remove_orphans(self) -> None:
        """On a shared store: the files of conversations that were deleted through another daemon."""
        async with self._turn:
            await trio.to_thread.run_sync(self._files.sweep, self._store.missing)

    async def flush(self) -> None:
        await self.refresh(list(self._behind | self._outdated))

    async def keep_fresh(self, idle_seconds: Callable[[], float]) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._repair, idle_seconds)
            while True:
                if not self._behind:
                    self._touched = trio.Event()
                    await self._touched.wait()
                await trio.sleep(DELAY_SECONDS)
                for _ in range(0, len(self._behind), _AT_ONCE):
                    await self._refresh_and_rest(self._behind, idle_seconds)

    async def _refresh_and_rest(self, names: Iterable[str], idle_seconds: Callable[[], float]) -> None:
        began = trio.current_time()
        await self.refresh(names, _AT_ONCE)
        rest = _REST_UNDER_LOAD if idle_seconds() < _LOAD_SECONDS else _REST
        await trio.sleep(rest * min(trio.current_time() - began, DELAY_SECONDS))

    async def _repair(self, idle_seconds: Callable[[], float]) -> None:
        """A kill or another default budget leaves files behind their conversations, and a restore leaves none."""
        after = 0
        try:
            while heads := await threads.read(partial(self._store.heads, after, _SWEEP_PAGE)):
                self._outdated = dict.fromkeys(await threads.read(partial(self._find_outdated, heads)))
                while self._outdated:
                    await self._refresh_and_rest(self._outdated, idle_seconds)
                after = heads[-1].id
        except Exception as error:
            log.warning("cannot look for outdated recent.json files", exc_info=not isinstance(error, RecentdError))

    def _find_outdated(self, heads: list[Head]) -> list[str]:
        if self._store.shared:  # a daemon has files only for the conversations that it has served
            heads = [head for head in heads if self._files.exists(head.name)]
        return self._files.outdated(heads, self._default.budget)

    def _write(self, names: Sequence[str]) -> tuple[dict[str, str], list[str]]:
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
