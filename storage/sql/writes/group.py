"""Splits a group of writes into rounds, locks their conversations, and applies the rounds in order."""

from collections.abc import Sequence

from recentd.storage.changes import AnyWrite, WriteResult
from recentd.storage.sql.database import Transaction
from recentd.storage.sql.identity import DaemonIdentity
from recentd.storage.sql.writes import kinds
from recentd.storage.sql.writes.rounds import Needs, Round


def apply_group(transaction: Transaction, identity: DaemonIdentity, writes: Sequence[AnyWrite]) -> list[WriteResult]:
    needs = [kinds.needs(write) for write in writes]
    locked = {subject for need in needs if not need.read_only for subject in need.subjects}
    transaction.lock([s for s in locked if isinstance(s, str)], [s for s in locked if isinstance(s, int)])

    results: list[WriteResult] = [None] * len(writes)
    for positions in _split_into_rounds(needs):
        round_ = Round(transaction, identity, [needs[position] for position in positions])
        for position in positions:
            results[position] = kinds.apply(round_, writes[position])
        round_.flush()
    return results


def _split_into_rounds(needs: Sequence[Needs]) -> list[list[int]]:
    """The positions of each round's writes. Writes that share a subject go in different rounds, in order."""
    rounds: list[list[int]] = []
    next_round: dict[int | str, int] = {}
    for position, need in enumerate(needs):
        number = max([next_round.get(subject, 0) for subject in need.subjects], default=0)
        if number == len(rounds):
            rounds.append([])
        rounds[number].append(position)
        for subject in need.subjects:
            next_round[subject] = number + 1
    return rounds
