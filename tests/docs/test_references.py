"""What the docs point to exists, and what users can send is in the docs."""

import re
from pathlib import Path
from typing import get_args

import click
import pytest

from recentd.protocol.errors import ERRORS_BY_CODE
from recentd.protocol.policy import Policy
from recentd.protocol.requests import AnyRequest
from recentd.scripts.cli.entry import MODULES, LazyGroup

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
FOLDERS = ("protocol", "storage", "actors", "scripts")


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def leads_somewhere(start, target):
    path, _, anchor = target.partition("#")
    found = start.parent / path if path else start
    if not (anchor and found.exists()):
        return found.exists()
    headings = re.findall(r"^#+ (.+)", prose(found), re.MULTILINE)
    return anchor in [re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    targets = re.findall(r"\]\((?!https?://)([^)]+)\)", prose(page))
    assert [target for target in targets if not leads_somewhere(page, target)] == []


def test_the_pages_that_the_source_names_exist():
    sources = [path.read_text("utf-8") for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")]
    targets = re.findall(r"docs/[\w/-]+\.md(?:#[\w-]+)?", "\n".join(sources))
    assert targets
    assert [target for target in targets if not leads_somewhere(ROOT / "README.md", target)] == []


def test_the_commands_in_the_docs_have_the_options_that_they_are_given():
    group = LazyGroup()
    context = click.Context(group)
    lines = re.findall(r"\brecentd (\w+) ([^`|#\n]*)", "\n".join(page.read_text("utf-8") for page in PAGES))
    unknown = []
    for name, arguments in lines:
        if name in MODULES:
            known = {flag for option in group.get_command(context, name).get_params(context) for flag in option.opts}
            given = re.findall(r"--[a-z-]+", arguments.partition("-- ")[0])
            unknown += [(name, flag) for flag in given if flag not in known]
    assert unknown == []


def test_every_op_field_error_and_policy_key_is_documented():
    ops = get_args(AnyRequest)
    names = {*ERRORS_BY_CODE, *Policy.__struct_fields__, *(op.__struct_config__.tag for op in ops)}
    names |= {field for op in ops for field in op.__struct_fields__}
    text = prose(ROOT / "docs/reference/protocol.md") + prose(ROOT / "docs/reference/compaction.md")
    assert names - set(re.findall(r"`(\w+)\??`", text)) == set()
