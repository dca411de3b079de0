"""The demo's conversation: an agent and an engineer track down double charges. All of it is invented."""

import json
from collections.abc import Iterator

from recentd.protocol.messages import Message

SYSTEM = "You are the on-call assistant of a small web shop. Use the tools, and say briefly what you find."
TASK = "Since last night some customers are charged twice. Find the cause, fix it and refund them. Ticket OPS-4172."
RULE = "One rule: never restart db-primary, whatever you find. The nightly payout is running on it."
QUESTION = "which release changed the gateway timeout?"

_ORDERS = [f"ord_{73_100 + 37 * n}" for n in range(12)]
_CHARGES = [f"ch_{0x9F3A10 + 4_099 * n:x}" for n in range(12)]
_RETRY = "src/payments/retry.py"
_TESTS = "tests/payments/test_retry.py"

_RETRY_SOURCE = '''def charge_with_retry(order, gateway, attempts=3):
    """Charges an order, and tries again when the gateway is slow."""
    for attempt in range(attempts):
        request = ChargeRequest(amount=order.total, currency=order.currency, idempotency_key=new_key())
        try:
            return gateway.charge(request, timeout=settings.gateway_timeout)
        except GatewayTimeout:
            log.warning("gateway timed out", order=order.id, attempt=attempt)
            sleep(backoff(attempt))
    raise PaymentFailed(order.id)'''


def conversation() -> list[Message]:
    messages: list[Message] = [{"role": "system", "content": SYSTEM}]
    for request, steps, answer in _exchanges():
        messages.append({"role": "user", "content": request})
        for tool, arguments, result in steps:
            call_id = f"call_{len(messages)}"
            call = {"id": call_id, "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
            messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call_id, "content": result})
        messages.append({"role": "assistant", "content": answer})
    return messages


def _exchanges() -> Iterator[tuple[str, list[tuple[str, dict[str, str], str]], str]]:
    """What the engineer asks, the tools that the agent uses, and what it answers."""
    yield (
        TASK,
        [("search_logs", {"service": "checkout", "text": "charge"}, _log_lines(_ORDERS[:3]))],
        "Every double charge follows a gateway timeout: we retry, and both attempts succeed.",
    )
    yield RULE, [], "Understood. I will leave db-primary alone and only read from the replica."
    yield (
        "Did we ship anything yesterday?",
        [
            ("list_deploys", {"since": "yesterday"}, "v2.40.3 09:12 new product photos\nv2.41.0 21:47 faster checkout"),
            (
                "show_diff",
                {"release": "v2.41.0"},
                "config/payments.toml\n-gateway_timeout = 30\n+gateway_timeout = 2\n"
                "templates/checkout.html\n-<button>Pay</button>\n+<button>Pay now</button>",
            ),
        ],
        "Release v2.41.0 cut the gateway timeout from 30 seconds to 2, eleven minutes before the first complaint.",
    )
    yield (
        "A retry should be harmless, though. Why is it not?",
        [("read_file", {"path": _RETRY}, _RETRY_SOURCE)],
        f"The cause is in {_RETRY}: each attempt gets a new idempotency key, so the gateway sees a new charge.",
    )
    yield (
        "Fix that, with a test.",
        [
            ("edit_file", {"path": _RETRY, "old": "new_key()", "new": "order.payment_key"}, "1 line changed"),
            ("run_tests", {"path": _TESTS}, _test_lines("FAILED: Order has no attribute payment_key")),
            ("edit_file", {"path": _RETRY, "old": "order.payment_key", "new": "key_for(order)"}, "1 line changed"),
            ("run_tests", {"path": _TESTS}, _test_lines("passed")),
        ],
        "The key now comes from the order, so a retry repeats the same charge. All tests pass.",
    )
    yield (
        "How many customers were hit?",
        [
            ("query_replica", {"report": "duplicate_charges"}, _duplicate_rows()),
            ("search_logs", {"service": "checkout", "text": "timed out"}, _log_lines(_ORDERS[8:])),
        ],
        "Twelve orders were charged twice, and the logs agree with the database. None was charged three times.",
    )
    yield (
        "Refund the second charge of each, four at a time.",
        [("refund", {"charges": " ".join(_CHARGES[n : n + 4])}, _refund_lines(n)) for n in (0, 4, 8)],
        "All twelve refunds were accepted. Customers will see the money within five working days.",
    )
    yield (
        "Good. Ship the fix, and put the timeout back.",
        [
            ("edit_file", {"path": "config/payments.toml", "old": "= 2", "new": "= 30"}, "1 line changed"),
            ("deploy", {"release": "v2.41.1"}, "\n".join(f"web-{n}: drained, updated, healthy" for n in range(1, 9))),
            ("query_replica", {"report": "duplicate_charges", "since": "v2.41.1"}, "no rows"),
        ],
        "Release v2.41.1 is live on all eight hosts, and there has been no double charge since.",
    )
    yield (
        "Close the ticket, and name the file that had the bug.",
        [("close_ticket", {"ticket": "OPS-4172", "file": _RETRY}, "closed")],
        f"OPS-4172 is closed. The bug was in {_RETRY}, and twelve customers were refunded.",
    )


def _log_lines(orders: list[str]) -> str:
    events = ("charge started", "gateway timed out, retrying", "charge succeeded", "webhook: second charge succeeded")
    return "\n".join(
        f"22:{10 + 7 * n}:{10 + 2 * step} {order} {event}"
        for n, order in enumerate(orders)
        for step, event in enumerate(events)
    )


def _test_lines(outcome: str) -> str:
    others = ("charges once", "gives up after three attempts", "waits longer each time", "reports a declined card")
    return "\n".join([*(f"{name} ... passed" for name in others), f"a retry reuses its key ... {outcome}"])


def _duplicate_rows() -> str:
    rows = (f"{_ORDERS[n]} | {charge} | {19 + 11 * n}.90 EUR" for n, charge in enumerate(_CHARGES))
    return "\n".join(["order | second charge | amount", *rows])


def _refund_lines(first: int) -> str:
    return "\n".join(
        f"{_CHARGES[n]}: refunded {19 + 11 * n}.90 EUR, customer notified" for n in range(first, first + 4)
    )
