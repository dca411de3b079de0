"""The secrets here are made up, and put together at run time so that scanners do not report this file."""

import json

import pytest

from recentd.actors.compaction.digest import digest
from recentd.actors.compaction.ledger import ledger_text, redact_ledger, update_ledger
from recentd.actors.compaction.redaction import redacted
from recentd.storage.records import Identifier
from tests.support.summarizer_fakes import (
    Scripted,
    assignment,
    entries,
    summarizer_of,
    tagged,
    tool_round,
    ungated,
    user,
)

RANDOM = "Zq7x" * 10
PEM = "-----{} RSA PRIVATE KEY-----".format
SECRETS = [
    *(("use {} here", prefix + RANDOM) for prefix in ("sk-proj-", "sk_live_", "ghp_", "hf_", "AIza", "xoxb-1")),
    ("密钥{}。", "sk-" + RANDOM),
    ("id {}", "AKIA" + "ZQ7X" * 4),
    ("jwt {}.", f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}"),
    ("key:\n{}\nok", f"{PEM('BEGIN')}\n{RANDOM}\n{RANDOM}==\n{PEM('END')}"),
    ("head: {}", f"{PEM('BEGIN')}\n{RANDOM}\n{RANDOM}"),
    ("tail: {}", f"{RANDOM}\n{RANDOM}==\n{PEM('END')}"),
    ("curl -H 'Authorization: Bearer {}'", RANDOM),
    ("Authorization: Basic {}", RANDOM + "=="),
    ("postgres://app:{}@db.example/orders", "Zq7x@!"),
    ("https://a.example/?api_key={}&page=2", RANDOM),
    *((form, "Zq7xZq7x") for form in ("DB_PASSWORD={}\nA=1", '{{"apiKey": "{}"}}', "run --token {} -v")),
    *((form, "Zq7x!a") for form in ("My password is {}.", "secret = '{}'", "Pwd={};Server=db", "密码：{}，好")),
    ("password: {}\nuser: ann", "swordfish"),
    ("OPENAI_KEY={}", RANDOM),
    ("PASSWORD={} make", "ä;b=c'd"),
    ("**Password:** {}", "Zq7x!a"),
    *((f"curl {flag}ann:{{}} a.example", "Zq7x:!") for flag in ("-u ", "-sSu", "--user ", "--proxy-user=")),
    *((form, "Zq7x a") for form in ("curl -u 'ann:{}' a.example", 'curl -u "ann:{}"', 'curl -u "ann":"{}" -v')),
    ("curl -d 'a && b' -H \"c: d | e\" -u ann:{} a.example", "swordfish"),
    ("curl -d '{{\n  \"a\": 1\n}}' \\\na.example \\\n-u ann:{}\nls", "swordfish"),
    *((form, "Zq7x a") for form in ("<password>{}</password>", '<a:Password Type="b#Text">\n  {}\n</a:Password>')),
    ("<db_pass><![CDATA[{}]]></db_pass>", "Zq7x<a"),
    ("<SecretAccessKey>{}</SecretAccessKey><Region>eu-west-1</Region>", RANDOM),
    ("<SessionToken>{}</SessionToken>", RANDOM * 15),
    *(("card {}, thanks", card) for card in ("4111111111111111", "5555-5555-5555-4444", "3782 822463 10005")),
    ("2027 {} 123", "4111 1111 1111 1111"),
    ("卡号{}。", "6200000000000005"),
]


@pytest.mark.parametrize(("form", "secret"), SECRETS)
def test_a_secret_is_hidden_and_nothing_else(form, secret):
    text, hidden = form.format(secret), form.format("[redacted]")
    assert redacted(text) == redacted(hidden) == hidden
    assert redacted(json.dumps("\n" + text, ensure_ascii=False)) == json.dumps("\n" + hidden, ensure_ascii=False)


@pytest.mark.parametrize(("form", "secret"), SECRETS)
def test_no_cut_lets_part_of_a_secret_through(form, secret):
    text = form.format(secret)
    for cut in range(len(text)):
        halves = redacted(text, 0, cut) + redacted(text, cut)
        assert halves.replace("[redacted]" * 2, "[redacted]") == form.format("[redacted]")


@pytest.mark.parametrize(
    "text",
    [
        "orders 4111111111111112, 112-4111111-1111111 and 9111111111111110 at 1798977313000000 or 20270104123513",
        "41111111-1111-1111-8111-111111111111 9fceb02d0ae598e95dc970b74767f19372d61af8 0.4111111111111111",
        "task-2027-migrate-the-orders-table sk-learn-compatible-estimators https://a.example:8443/u@b",
        "token = get_token(user2)\npassword: str\nf(password=password, api_key=self.api_key, max_tokens=100000000)",
        'PWD=/srv/app API_KEY=$API_KEY CACHE_KEY=user:42 {"key": "PROJ-12345", "next_page_token": "abc123def456"}',
        "def read(name, pwd=None):",
        "curl -u ann:$PASSWORD a.example && docker run -u 1000:1000 app",
        "curl -u ann https://a.example:8443 | podman run --user www-data:www-data app",
        "curl a.example\ndate -u +%H:%M:%S",
        "<Key>photos/2027/a.jpg</Key><NextToken>abc123def456</NextToken><password>${env.PASSWORD}</password>",
        "<p><password></password>left empty</p> Run login <user> <password> and wait.",
        "EAN 4000000000006 at 1798977313000",  # passes the Luhn check, as one EAN in ten does
        "The bearer responsible says the password is wrong. The secret is patience.",
    ],
)
def test_what_only_looks_like_a_secret_stays(text):
    assert redacted(text) == text


MESSAGES = [
    user(f"Pay order 48213977 with 4111 1111 1111 1111 or 4111111111111111. Never share sk-{RANDOM}."),
    *tool_round("login", json.dumps({"password": "Zq7xZq7x"}), json.dumps({"out": f"a\nAPI_KEY={RANDOM}"})),
    *tool_round("cat", "{}", f"sk-{RANDOM * 9} " * 900),
]


def leaks(text):
    return [part for part in ("Zq7x", "1111") if part in text]


def test_digests_and_ledgers_hold_no_secret():
    ledger = ledger_text(update_ledger((), entries(MESSAGES), 1_000))
    for text in (ledger, digest(f"The key was sk-{RANDOM}.", entries(MESSAGES), 1_000)):
        assert "48213977" in text
        assert leaks(text) == []


def test_a_ledger_from_before_redaction_loses_its_secrets():
    old = [Identifier(text, seq, seq, 1, 3) for text, seq in [("48213977", 1), ("4" + "1" * 15, 1), ("Zq7xZq7x", 2)]]
    assert ledger_text(redact_ledger(old, lambda seq: entries(MESSAGES)[seq - 1])) == "48213977"


@pytest.mark.parametrize("input_tokens", [1_000, 8_000])
async def test_no_request_or_memo_holds_a_secret(input_tokens):
    model = Scripted(tagged(f"The key is sk-{RANDOM}."))
    given = assignment(
        MESSAGES,
        memo=f"Card 4111111111111111, sk-{RANDOM}.",
        task=f"sk-{RANDOM * 9} " * 900,
        instructions=f"Use ghp_{RANDOM}.",
    )
    assert await summarizer_of(model, input_tokens).summarize(given, ungated()) == "The key is [redacted]."
    sent = "".join(asked.user for asked in model.asked)
    assert "48213977" in sent
    assert leaks(sent) == []


def test_a_text_is_not_taken_for_harmless_because_a_slice_of_it_was():
    text = "Log in with password=" + "hunter22"
    assert redacted(text, 0, 6) == "Log in"
    assert redacted(text) == redacted(text) == "Log in with password=[redacted]"
