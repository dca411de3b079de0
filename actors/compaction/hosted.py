"""Following the calls that the provider runs itself, whose results can come several rounds later."""

from collections.abc import Sequence, Set

from msgspec import Struct
from msgspec.structs import replace

from recentd.actors.compaction.rounds import Item
from recentd.protocol.messages.reading import Pairing


class HostedCalls(Struct, gc=False):
    """The hosted calls of one group, given a few messages at a time."""

    running: set[Pairing] = set()
    lost: frozenset[Pairing] = frozenset()  # calls that will get no result, and calls that are named but absent
    programmatic: dict[Pairing, Pairing] = {}  # the calls that hosted programs made, and each one's program
    answered: set[Pairing] = set()
    reused_id: bool = False  # a program has made a call with the id of an earlier result
    # Of the present round:
    earlier: frozenset[Pairing] = frozenset()  # the calls that were running at its start
    continued: bool = False  # whether it goes on with one of those
    absent: frozenset[Pairing] = frozenset()  # the calls that it names, which were not running

    @property
    def unread(self) -> Set[Pairing]:
        """The calls whose results only a program reads."""
        if not self.lost:
            return self.programmatic.keys()
        return {call for call, program in self.programmatic.items() if program not in self.lost}

    def copy(self) -> "HostedCalls":
        return replace(
            self, running=self.running.copy(), programmatic=self.programmatic.copy(), answered=self.answered.copy()
        )

    def add(self, items: Sequence[Item]) -> None:
        for item in items:
            self.answered.update(item.results)
            for at, (kind, call) in enumerate(item.links):
                if kind == "starts":
                    self.running.add(call)
                elif kind == "programmatic":
                    self.reused_id |= call in self.answered and call not in self.programmatic
                    self.programmatic[call] = item.links[at - 1].pairing  # the link before it names the program
                elif kind in ("ends", "names"):
                    self.continued |= call in self.earlier
                    if call not in self.running:
                        self.absent |= {call}
                    if kind == "ends":
                        self.running.discard(call)

    def after_round(self, pending: frozenset[Pairing], ends_turn: bool, interrupted: bool) -> "HostedCalls":
        """A whole turn of the model that goes on with none of the running calls has abandoned them."""
        abandoned = self.earlier if ends_turn and not self.continued else frozenset()
        if interrupted:
            abandoned |= self.running
        running, lost = self.running - abandoned, self.lost | abandoned | (self.absent - pending)
        return HostedCalls(running, lost, self.programmatic, self.answered, self.reused_id, frozenset(running))
