"""Checks contexts against the providers' rules and a token count.

    validator = Validator(history)              # the messages as the application wrote them
    for fault in validator.faults(context.messages, context.budget): ...

It shares only the tokenizer's table and the measure of media with the daemon, and no code with the window or the
reader. `rules.py` is the interface, and each provider has a module.
"""

from recentd.scripts.testing.validator.contexts import Validator, request_faults
from recentd.scripts.testing.validator.counting import count_message

__all__ = ["Validator", "count_message", "request_faults"]
