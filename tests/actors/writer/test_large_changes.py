"""Large changes take many commits, and still happen whole or not at all."""

import random
from contextlib import asynccontextmanager

import pytest
import trio

from recentd.protocol.errors import StorageFailed
from recentd.storage.changes import STEP_BYTES, STEP_ROWS, Discard, Draft, Erase, Piece, Rewrite, Stage
from recentd.storage.past import Past, PastRecall
from recentd.storage.records import Entry, Head, Memo, Receipt
from tests.actors.writer.test_writer import start_writer
from tests.support.writes import ALL, TIME, change, commit, create, entries, entry, history

LAST = 2 * STEP_ROWS + 10
HUGE = Entry(4, TIME, 1, random.Random(0).randbytes(2 * STEP_BYTES + 1))
MORE = [HUGE, *entries(5, LAST)]


@asynccontextmanager
async def writing(store):
    async with trio.open_nursery() as nursery:
        writer = start_writer(store, nursery)
        yield writer
        writer.stop()


def rows(store, tables=("messages", "pieces", "drafts")):
    with store._database.read() as session:
        return [next(iter(session.execute(f"SELECT count(*) FROM {table}")))[0] for table in tables]


def scrub(store):
    while store.scrub() == "more":
        pass


def after_each_commit(store, monkeypatch, look):
    def commit_and_look(writes, real=store.commit):
        results = real(writes)
        look(writes)
        return results

    monkeypatch.setattr(store, "commit", commit_and_look)


async def test_an_append_a_fork_and_a_rewind_are_seen_whole_or_not_at_all(store, monkeypatch):
    head, seen = create(store), []

    def look(_):
        loaded = [store.load(name) for name in ("c", "fork")]
        seen.append(tuple(len(each.entries) if each else 0 for each in loaded))
        assert history(store, head) == loaded[0].entries
        assert store.tokens(head.id, 1) == sum(each.tokens for each in loaded[0].entries)

    after_each_commit(store, monkeypatch, look)
    async with writing(store) as writer:
        head = await writer.commit(change(head, LAST, entries=MORE))
        fork = await writer.commit(change(Head("fork"), LAST - 1, source=head))
        await writer.commit(change(head, 2, truncate=2))
        assert history(store, fork) == [*entries(1, 3), *MORE[:-1]]
        assert store.entries(fork.id, 3, LAST, max_bytes=STEP_BYTES) == [entry(3), HUGE]
        await writer.commit(Erase(fork))
        assert rows(store) == [2, 0, 0]
    assert list(dict.fromkeys(seen)) == [(3, 0), (LAST, 0), (LAST, LAST - 1), (2, LAST - 1), (2, 0)]
    assert min(seen.count(each) for each in [(3, 0), (LAST, 0), (2, LAST - 1)]) > 5


@pytest.mark.parametrize("failing", [0, 4])
async def test_a_failed_append_leaves_nothing_and_a_repeated_one_is_stored_once(store, monkeypatch, failing):
    fates = iter([False] * failing + [True])

    def fail(_):
        if next(fates, False):
            raise StorageFailed("fsync failed")

    after_each_commit(store, monkeypatch, fail)
    batch, receipt = [*entries(1, 3), *MORE], Receipt(b"key", b"", LAST)
    async with writing(store) as writer:
        with pytest.raises(StorageFailed):
            await writer.commit(change(Head("c"), LAST, entries=batch))
        head = await writer.commit(change(Head("c"), LAST, entries=batch, receipts=[receipt]))
        again = change(head, 2 * LAST, entries=entries(LAST + 1, 2 * LAST), receipts=[receipt])
        assert await writer.commit(again) == receipt
    scrub(store)
    assert (history(store, head), rows(store)) == (batch, [LAST, 3, 0])


def test_what_a_crash_leaves_is_removed(opener, url):
    store = opener(url)
    head, doomed = create(store), create(store, "doomed", count=LAST)
    for each in head, Head("new"):
        assert commit(store, Stage(each, Draft(0, 7), entries(5, 6), Piece(4, 0, b"half")))
    scrub(store)
    assert rows(store) == [LAST + 7, 2, 2]  # their daemon is still at work
    commit(store, Erase(doomed))
    store.close()

    store = opener(url)
    assert (store.load("c").entries, store.load("new"), store.load("doomed")) == (entries(1, 3), None, None)
    while rows(store) != [3, 0, 0]:  # PostgreSQL takes a moment to notice that the daemon has gone
        store.scrub()


def test_an_erase_removes_every_kind_of_row_in_steps(store):
    tables, seqs = ("messages", "displaced", "prefixes", "receipts", "past", "memos"), range(1, STEP_ROWS + 2)
    for name in "kept", "c":
        head = create(
            store,
            name,
            count=len(seqs),
            displaced=tuple(entries(1, len(seqs))),
            prefix_hashes=[b"hash"] * len(seqs),
            receipts=[Receipt(b"%d" % seq, b"", seq) for seq in seqs],
            past=[Past(seq, seq, PastRecall([])) for seq in seqs],
            memo=Memo(0, "", 0),
        )
    commit(store, Erase(head))
    assert min(rows(store, tables[:-1])) > len(seqs)
    scrub(store)
    assert rows(store, (*tables, "drafts")) == [*[len(seqs)] * 5, 1, 0]


async def test_a_fork_takes_and_a_rewind_hides_the_memos_and_keys_of_their_messages(store):
    keys, keep = random.Random(0), STEP_ROWS + 5
    receipts = [Receipt(keys.randbytes(16), b"", seq) for seq in range(2, LAST + 1)] + [Receipt(b"\xff" * 16, b"", 1)]
    memos = [Memo(covered, "", 0) for covered in (0, STEP_ROWS, keep, keep + 1)]
    past = [Past(1, LAST - 1, PastRecall([])), Past(LAST, LAST, PastRecall([]))]
    head = create(store, count=LAST, receipts=receipts, past=past)
    for memo in memos:
        head = commit(store, change(head, LAST, memo=memo))
    async with writing(store) as writer:
        fork = await writer.commit(change(Head("fork"), keep, source=head))
    head = commit(store, change(head, keep, truncate=keep))
    assert rows(store, ["receipts"]) == [LAST + keep]
    for each in fork, head:
        assert (store.memos(each.id, -1, 9), store.memo(each.id, LAST)) == (memos[:3], memos[2])
        assert store.load(each.name).memo == memos[2]
        assert [store.receipt(each.id, one.key) for one in receipts[keep - 2 : keep]] == [receipts[keep - 2], None]
    head = commit(store, change(head, keep + 1, entries=[entry(keep + 1)], receipts=[receipts[keep - 1]]))
    assert rows(store, ["receipts", "memos", "drafts"]) == [2 * keep + 1, 6, 0]
    assert list(store.all_past(head.id)) == [Past(1, keep, PastRecall([]))]


def test_a_draft_is_lost_to_another_change_or_once_its_removal_begins(store):
    head = create(store)
    draft = commit(store, Stage(head, Draft(0, 7), MORE[1:]))
    assert commit(store, Discard(draft))
    assert store.commit([Stage(head, draft, []), change(head, LAST, entries=MORE, draft=draft)]) == [None, None]
    commit(store, Stage(head, Draft(0, 8), entries(4, LAST)))
    commit(store, change(head, 4, entries=[entry(4, "first")]))
    assert (history(store, head), rows(store)) == ([*entries(1, 3), entry(4, "first")], [4, 0, 0])


@pytest.mark.parametrize(
    ("edit", "displaced"),
    [
        ({"truncate": 3, "displace": True, "entries": [entry(4)]}, [HUGE]),
        ({"replaced": (entry(4),)}, [HUGE]),
        ({"rewrite": Rewrite([entry(4)], [], [], [])}, []),
    ],
)
async def test_a_message_in_pieces_can_be_replaced(store, edit, displaced):
    async with writing(store) as writer:
        head = await writer.commit(change(create(store), 4, entries=[HUGE]))
        await writer.commit(change(head, 4, **edit))
    assert (history(store, head), rows(store)) == (entries(1, 4), [4, 0, 0])
    assert store.displaced(head.id, 0, 9, max_bytes=ALL) == (displaced, False)
