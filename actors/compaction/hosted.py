"""Following the calls that the provider runs itself, whose results can come several rounds later."""

from collections.abc import Collection, Sequence

from recentd.protocol.messages.reading import Link, Pairing


class HostedCalls:
    """The hosted calls of one group, given a round at a time."""

    def __init__(self) -> None:
        self.running: set[Pairing] = set()
        self.lost: set[Pairing] = set()  # calls that will get no result, and calls that are named but absent
        self.programmatic: dict[Pairing, Pairing] = {}  # the calls that hosted programs made, and each one's program

    def add(self, links: Sequence[Link], pending: Collection[Pairing], *, ends_turn: bool) -> None:
        """A whole turn of the model that goes on with none of the running calls has abandoned them."""
        earlier, continued = set(self.running), False
        for at, (kind, call) in enumerate(links):
            if kind == "starts":
                self.running.add(call)
            elif kind == "programmatic":
                self.programmatic[call] = links[at - 1].pairing  # the link before it names the program
            elif kind in ("ends", "names"):
                continued |= call in earlier
                if call not in self.running and call not in pending:
                    self.lost.add(call)
                if kind == "ends":
                    self.running.discard(call)
        if ends_turn and not continued:
            self.lost |= earlier
            self.running -= earlier

    def interrupt(self) -> None:
        self.lost |= self.running
        self.running = set()
