"""What every back end must do."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from recentd.protocol.replies import Listing
from recentd.storage.changes import MAX_JOB_RECORDS, BackoffNote, BreakerNote, Change, Check, Erase, JobNote, Lease
from recentd.storage.records import (
    BreakerState,
    ConversationBackoff,
    Entry,
    Excerpt,
    Head,
    Layout,
    Memo,
    Receipt,
    Settings,
    Stored,
    Tally,
)
from tests.support.writes import ALL, TIME, change, commit, create, entries, entry, history, job

ODD_NAMES = ["a", "A", "a\0", "a\0b", "a/../b", "a%", "a_", "ab", "é", "\uffff", "😀", "'; DROP TABLE names; --", "?"]
ODD_NAMES += ["x" * 512, "x" * 512 + "b", "x" * 512 + "a" * 400, "x" * 511 + "😀", "x" * 511]
ODD_NAMES += ["".join(chr(random.Random(n).randrange(0x10000, 0x20000)) for n in range(1000))]


def memo(covered):
    return Memo(covered, f"memo\0 of {covered}", 5.0)


def seqs(found):
    return [one.seq for one in found]


def test_everything_stored_is_there_after_a_restart(opener, url):
    store = opener(url)
    settings = Settings(generation=7, choices={"budget": 500, "instructions": "\0😀"}, system=1)
    layout = Layout(start=3, covered=2, opening=b"\x00\xff", task=Excerpt(2, "t"))
    backoff = ConversationBackoff(5, 9.5, "refused", 7, 2, 4)
    head = create(store, count=4, settings=settings, layout=layout, memo=memo(2), backlog=True)
    store.commit([BackoffNote(head.id, backoff), BreakerNote(BreakerState(3, 1.5, 2.5, "429"))])
    store.close()

    store = opener(url)
    assert store.load("c") == Stored(
        head, 4, 100.0, True, settings, layout, memo(2), [entry(1), *entries(3, 4)], backoff, Tally(18, 4)
    )
    assert store.breaker_state() == BreakerState(3, 1.5, 2.5, "429")
    store.commit([BackoffNote(head.id, None), BreakerNote(BreakerState())])
    assert (store.load("c").backoff, store.breaker_state()) == (None, BreakerState())


def test_reading_an_unknown_conversation_finds_nothing(store):
    assert store.load("nobody") is None
    assert store.entries(9, 1, 5, max_bytes=ALL) == store.memos(9, -1, 5) == store.jobs(9, 5) == []
    assert store.displaced(9, 0, 5, max_bytes=ALL) == ([], False)
    assert store.listings("", None, 5) == store.backlog() == []


def test_a_load_reads_system_messages_pins_and_the_unclipped_window(store):
    layout = Layout(start=10, clips=(entry(10, "clip"), entry(12, "clip"), entry(13, "clip")))
    create(store, count=15, settings=Settings(generation=1, system=2, pins=(5, 2, 11, 13)), layout=layout)
    assert seqs(store.load("c").entries) == [1, 2, 5, 11, 13, 14, 15]


def test_a_stale_head_changes_nothing(store):
    old = create(store)
    new = commit(store, change(old, 4, entries=[entry(4)]))
    assert store.commit([change(old, 4, entries=[entry(4, "other")]), Check(old), Erase(old)]) == [None] * 3
    assert store.commit([change(Head("c"), 0), Check(Head("c")), Erase(Head("c"))]) == [None] * 3
    assert store.commit([Check(new), Check(Head("free"))]) == [new, Head("free")]
    assert history(store, new) == entries(1, 4)


def test_updated_follows_messages_only(store):
    head = commit(store, change(create(store), 3, time=200.0, memo=memo(2)))
    assert store.listings("", None, 5) == [Listing("c", 3, 100.0, 100.0, False)]
    head = commit(store, change(head, 4, time=300.0, entries=[entry(4)]))
    assert store.load("c").updated == 300.0
    commit(store, change(head, 2, time=400.0, truncate=2, backlog=True))
    assert store.listings("", None, 5) == [Listing("c", 2, 100.0, 400.0, True)]


def test_a_known_key_gives_its_receipt_and_stores_nothing(store):
    first = Receipt(b"key", b"content", 3)
    head = create(store, receipts=[first])
    assert commit(store, change(head, 4, entries=[entry(4)], receipts=[Receipt(b"key", b"other", 4)])) == first
    assert store.load("c").head == head
    assert isinstance(create(store, "another", receipts=[first]), Head)


def test_writes_to_one_conversation_in_one_group_apply_in_order(store):
    head, doomed = create(store), create(store, "doomed")
    results = store.commit(
        [
            JobNote(head.id, job(1)),
            change(head, 4, entries=[entry(4)], job=job(1, "merged")),
            change(head, 4, entries=[entry(4, "loser")]),
            change(Head("fork"), 2, source=doomed),
            change(Head("fork"), 3, source=doomed),
            Erase(doomed),
            JobNote(doomed.id, job(1)),
            change(Head("late"), 2, source=doomed),
            change(Head("doomed"), 1, entries=[entry(1, "again")]),
        ]
    )
    applied = [result not in (None, Lease.HELD) for result in results]
    assert applied == [True, True, False, True, False, True, False, False, True]
    assert history(store, head) == entries(1, 4)
    assert store.jobs(head.id, 5) == [job(1, "merged")]
    assert store.load("fork").entries == entries(1, 2)
    assert store.load("doomed").entries == [entry(1, "again")]
    assert store.load("late") is None


def test_a_group_that_fails_leaves_nothing(store):
    one, two = create(store, "one"), create(store, "two")
    with pytest.raises(Exception, match=r"(?i)unique"):
        store.commit([change(one, 4, entries=[entry(4)]), change(Head("new"), 0), change(two, 3, entries=[entry(3)])])
    assert (store.load("one").head, history(store, one), store.load("new")) == (one, entries(1, 3), None)
    assert commit(store, change(one, 4, entries=[entry(4)]))


def test_entries_stop_with_the_one_that_passes_the_limit(store):
    create(store, "before"), (head := create(store, count=9)), create(store, "after")
    size = len(entry(1).message)
    assert seqs(store.entries(head.id, 2, 8, max_bytes=2 * size)) == [2, 3, 4]
    assert seqs(store.entries(head.id, 2, 8, max_bytes=2 * size - 1, newest=True)) == [7, 8]
    assert seqs(store.entries(head.id, 2, 8, max_bytes=0)) == [2]
    assert seqs(store.entries(head.id, 7, 2**63, max_bytes=ALL, newest=True)) == [7, 8, 9]
    assert seqs(store.entries(head.id, -4, 2, max_bytes=ALL)) == [1, 2]
    assert store.entries(head.id, 5, 4, max_bytes=ALL) == store.entries(head.id, 2**40, 2**41, max_bytes=ALL) == []


def test_a_memo_drops_those_that_cover_as_much(store):
    head = create(store, count=9, memo=memo(0))
    for covered in (2, 4, 6, 8, 4):
        head = commit(store, change(head, 9, memo=memo(covered)))
    assert store.memos(head.id, -1, 10) == [memo(0), memo(2), memo(4)]
    assert store.memos(head.id, 0, 1) == [memo(2)]
    assert [store.memo(head.id, through) for through in (-1, 0, 3, 4, 9)] == [None, memo(0), memo(2), memo(4), memo(4)]


def test_truncating_drops_later_messages_memos_and_keys(store):
    head = create(store, count=2, memo=memo(0), receipts=[Receipt(b"early", b"", 2)])
    head = commit(store, change(head, 4, entries=entries(3, 4), memo=memo(3), receipts=[Receipt(b"late", b"", 4)]))
    head = commit(store, change(head, 3, truncate=2, entries=[entry(3, "new")]))
    assert history(store, head) == [*entries(1, 2), entry(3, "new")]
    assert store.load("c").memo == memo(0)
    assert store.displaced(head.id, 0, 9, max_bytes=ALL) == ([], False)
    assert commit(store, change(head, 3, receipts=[Receipt(b"early", b"", 3)])) == Receipt(b"early", b"", 2)
    head = commit(store, change(head, 3, receipts=[Receipt(b"late", b"", 3)]))
    commit(store, change(head, 0, truncate=0))
    assert (store.load("c").entries, store.load("c").memo) == ([], None)


def test_what_is_displaced_stays_retrievable_in_order(store):
    head = commit(store, change(create(store, count=5), 3, truncate=3, displace=True))
    head = commit(store, change(head, 3, replaced=(entry(1, "new prompt"),), amended=(entry(2, "marked"),)))
    head = commit(store, change(head, 2, truncate=2, displace=True))
    assert history(store, head) == [entry(1, "new prompt"), entry(2, "marked")]
    assert store.displaced(head.id, 0, 9, max_bytes=ALL) == ([entry(4), entry(5), entry(1), entry(3)], False)
    assert store.displaced(head.id, 1, 2, max_bytes=ALL) == ([entry(5), entry(1)], True)
    assert store.displaced(head.id, 2, 2, max_bytes=ALL) == ([entry(1), entry(3)], False)
    assert store.displaced(head.id, 0, 9, max_bytes=1) == ([entry(4)], True)


def test_displaced_messages_can_be_brought_back(store):
    head = create(store, displaced=(entry(7), entry(2)))
    head = commit(store, change(head, 2, truncate=2, displace=True, displaced=(entry(9),)))
    assert store.displaced(head.id, 0, 9, max_bytes=ALL) == ([entry(7), entry(2), entry(3), entry(9)], False)


def test_heads_are_read_by_name_and_in_pages(store):
    heads = [create(store, name) for name in ("z", "x" * 600, "a")]
    assert [store.head(head.name) for head in heads] == [store.load(head.name).head for head in heads] == heads
    assert (store.heads(0, 2), store.heads(heads[1].id, 2), store.head("nobody")) == (heads[:2], heads[2:], None)


def test_a_fork_copies_messages_and_memos_and_then_stands_alone(store):
    source = commit(store, change(create(store, count=6, memo=memo(2)), 6, memo=memo(5)))
    fork = commit(store, change(Head("fork"), 4, source=source))
    commit(store, Erase(source))
    assert (history(store, fork), store.memos(fork.id, -1, 9)) == (entries(1, 4), [memo(2)])


def test_a_fork_knows_the_keys_of_the_messages_that_it_took(store):
    early, late = Receipt(b"early", b"", 3), Receipt(b"late", b"", 4)
    source = commit(store, change(create(store, receipts=[early]), 4, entries=[entry(4)], receipts=[late]))
    fork = commit(store, change(Head("fork"), 3, source=source))
    assert commit(store, change(fork, 4, entries=[entry(4)], receipts=[early])) == early
    assert commit(store, change(fork, 4, entries=[entry(4)], receipts=[late])) == store.head("fork") != fork


def test_an_erased_conversation_is_gone_and_its_id_is_never_used_again(opener, url):
    store = opener(url)
    kept, head = create(store, "kept"), create(store, memo=memo(1), job=job(1), receipts=[Receipt(b"k", b"", 3)])
    head = commit(store, change(head, 2, truncate=2, displace=True))
    assert commit(store, Erase(head)) == head
    assert history(store, head) == store.memos(head.id, -1, 9) == store.jobs(head.id, 9) == store.backlog() == []
    assert store.displaced(head.id, 0, 9, max_bytes=ALL) == ([], False)
    assert store.commit([Check(head), change(head, 3, entries=[entry(3)])]) == [None, None]
    assert store.heads_of([kept.id, head.id]) == [kept]
    store.close()
    store = opener(url)
    assert create(store).id > head.id
    assert history(store, kept) == entries(1, 3)


def test_odd_names_are_kept_apart_and_listed_in_code_point_order(store):
    store.commit([change(Head(name), 1, entries=[entry(1, name)]) for name in ODD_NAMES])
    for name in ODD_NAMES:
        assert store.load(name).entries == [entry(1, name)]
    for prefix in ["", "a", "a\0", "a%", "x" * 511, "x" * 512, "x" * 512 + "a", "none"]:
        listed = []
        while page := store.listings(prefix, listed[-1] if listed else None, 2):
            listed += [listing.name for listing in page]
        assert listed == sorted(name for name in ODD_NAMES if name.startswith(prefix))


def test_a_running_job_holds_the_backlog_until_it_ends(store):
    head = create(store)
    assert commit(store, JobNote(head.id, job(1))) is Lease.GRANTED
    assert (store.load("c").backlog, store.backlog(), store.jobs(head.id, 9)) == (True, [], [job(1)])
    store.commit([JobNote(head.id, job(2)), JobNote(head.id, job(1, "cancelled"))])
    assert (store.backlog(), store.jobs(head.id, 9)) == ([], [job(2), job(1, "cancelled")])
    commit(store, JobNote(head.id, job(2, "failed")))
    assert (store.backlog(), store.load("c").head) == (["c"], head)


def test_only_the_newest_job_records_are_kept(store):
    head = create(store)
    for outcomes in [("running", "failed"), ("merged",)]:
        first = len(store.jobs(head.id, 1000)) * 2
        numbers = range(first + 1, first + MAX_JOB_RECORDS + 6)
        store.commit([JobNote(head.id, job(number, outcome)) for number in numbers for outcome in outcomes])
        assert [record.id for record in store.jobs(head.id, 1000)] == list(numbers)[:4:-1]


def test_huge_messages_and_batches_are_stored_whole(store):
    huge = Entry(1, TIME, 1, random.Random(0).randbytes(10_000_000))
    head = create(store, count=20_000, entries=[huge, *entries(2, 20_000)])
    assert history(store, head) == [huge, *entries(2, 20_000)]


def test_a_load_beside_commits_is_never_torn(store):
    def write(head):
        for n in range(2, 100):
            head = commit(
                store, Change(head=head, time=n, last=n, backlog=False, entries=[entry(n)], layout=Layout(start=n))
            )

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write, create(store, count=1))
        while not writing.done():
            stored = store.load("c")
            assert stored.entries == [entry(stored.last)]
        writing.result()
