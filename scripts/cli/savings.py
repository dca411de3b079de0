"""What fitting saved, in words."""

from recentd.protocol.replies import Savings
from recentd.scripts.cli.text import counted

CAVEAT = "This measures tokens and their price, not the quality of the answers."


def describe_savings(savings: Savings) -> str:
    """One line. Print `CAVEAT` beside it."""
    if not savings.whole:
        return "no context yet"
    return (
        f"{savings.sent:,} of the whole history's {savings.whole:,} tokens ({share(savings.sent, savings.whole)}) "
        f"in {counted(savings.requests, 'request')}; {share(savings.bill, savings.whole_bill)} of its bill, "
        "with caching and summaries"
    )


def savings_rows(savings: Savings) -> list[tuple[str, str]]:
    return [("sent", describe_savings(savings)), ("", CAVEAT)] if savings.whole else []


def share(part: int, whole: int) -> str:
    return f"{part / whole:.0%}" if whole else "-"
