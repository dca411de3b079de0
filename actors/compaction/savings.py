"""What the contexts cost, beside sending the whole history each time. It says nothing about the answers.

A bill is in units of one uncached input token, at the prices below, and assumes that the provider's cache is warm.
"""

from msgspec.structs import replace

from recentd.protocol.replies import Savings, Usage

CACHE_READ_PRICE = 0.1
CACHE_WRITE_PRICE = 1.25
OUTPUT_PRICE = 5.0


def request_bill(tokens: int, cached: int) -> int:
    cached = min(cached, tokens)
    return round(cached * CACHE_READ_PRICE + (tokens - cached) * CACHE_WRITE_PRICE)


def summary_bill(usage: Usage) -> int:
    """At the prices of the conversation's own model, though summaries often go to a cheaper one."""
    return round(usage.input + usage.output * OUTPUT_PRICE)


def of_request(sent: int, sent_cached: int, whole: int, whole_cached: int) -> Savings:
    return Savings(1, sent, whole, request_bill(sent, sent_cached), request_bill(whole, whole_cached))


def added(one: Savings, other: Savings) -> Savings:
    return Savings(
        one.requests + other.requests,
        one.sent + other.sent,
        one.whole + other.whole,
        one.bill + other.bill,
        one.whole_bill + other.whole_bill,
    )


def with_summary(savings: Savings, usage: Usage) -> Savings:
    return replace(savings, bill=savings.bill + summary_bill(usage))
