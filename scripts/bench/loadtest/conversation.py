"""What one conversation says. It follows from its number, so nothing that was sent needs to be kept."""

import attrs

from recentd.protocol.messages import Message
from recentd.scripts.bench.corpus import Corpus, Turn
from recentd.scripts.bench.environment import PREFIX

PINNED_SEQ = 3
_MENTION_EVERY = 40  # turns: longer than a window of 8,000 holds, so the path has to survive outside it


@attrs.define
class ScriptedConversation:
    corpus: Corpus
    index: int
    names_a_file: bool = True
    turns: int = 0  # acknowledged so far
    seq: int = 0
    tokens: int = 0  # of the last context

    @property
    def name(self) -> str:
        return f"{PREFIX}{self.index}"

    @property
    def ticket(self) -> str:
        return f"quokka{self.index}"

    @property
    def task(self) -> str:
        return f"Your task is to settle ticket {self.ticket}."

    @property
    def rule(self) -> str:
        return f"Whatever happens, leave host number {self.index} alone."

    @property
    def path(self) -> str:
        return f"src/load/case_{self.index}.py"

    def turn(self, number: int) -> Turn:
        """The first one holds the task and the rule, which gets pinned."""
        messages = self.corpus.turn(self.index, number)
        if self.names_a_file and number % _MENTION_EVERY == 0:
            messages = (_said("user", f"The file is {self.path}"), *messages)
        if number == 0:
            agreed = _said("assistant", "Understood.")
            messages = (_said("user", self.task), agreed, _said("user", self.rule), agreed, *messages)
        return messages

    def messages(self, turns: int) -> list[Message]:
        return [message for number in range(turns) for message in self.turn(number)]


def _said(role: str, text: str) -> Message:
    return {"role": role, "content": text}
