"""The clients.

`requester`, `conversation` and `operations` hold every operation, written once as coroutines that do no I/O:
they only await a `Transport`. `AsyncClient` gives them one that suspends (`pipeline`). `Client` gives them one that
blocks (`pool`), so that each coroutine runs to its end in one step, with no event loop.
"""
