"""The interface to a model, whichever API it has. Tests put a scripted one in its place."""

from typing import Literal, Protocol

from msgspec import Struct, field

from recentd.protocol.replies import Usage

Ending = Literal["finished", "cut_off", "refused", "window_full", "aborted", "other"]


class Completion(Struct, frozen=True):
    text: str
    ending: Ending = "finished"
    usage: Usage = field(default_factory=Usage)  # zero where the provider reports none
    reasoned: bool = False  # some of the output limit was used for reasoning


class Provider(Protocol):
    @property
    def description(self) -> str:
        """Holds no key."""

    async def complete(self, system: str, user: str, output_tokens: int) -> Completion:
        """One request, with no deadline of its own. Raises EndpointFault, TooLong or InputFault."""
