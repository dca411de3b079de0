"""The ways in which a call to a model can fail, by whose fault it is."""

import re

_LIMIT_FIELD = re.compile(r"max_tokens.*max_completion_tokens|(?:unsupported|unknown|unrecognized).{0,40}max_tokens")


class ModelError(Exception):
    """A call to a model gave no usable result. The message holds no conversation text or key, so may be logged."""


class EndpointFault(ModelError):
    """A fault that does not depend on the input: it opens the shared breaker."""

    def __init__(
        self, message: str, *, retry_after: float | None = None, lasting: bool = False, throttled: bool = False
    ) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.lasting = lasting  # a bad key or no credit: the job's other attempts are pointless
        self.throttled = throttled  # a rate limit: the next request may succeed, whatever it holds


class InputFault(ModelError):
    """A fault of this input: it counts against its conversation."""


class TooLong(InputFault):
    """The request does not fit the model's window."""


class BadRequest(InputFault):
    """A 4xx reply of no known kind. `said` is the server's own text: never log it."""

    def __init__(self, message: str, said: str) -> None:
        super().__init__(message)
        self.said = said

    @property
    def about_limit_field(self) -> bool:
        return bool(_LIMIT_FIELD.search(self.said.lower()))

    @property
    def about_spent_output(self) -> bool:
        """OpenAI's way of saying that reasoning used up the output limit."""
        return "could not finish the message" in self.said.lower()
