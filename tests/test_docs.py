"""The docs stay true."""

import re
from typing import get_args

import pytest

from classifier.vocabulary import EXPECTED, MISS_CAUSES, Kind
from ledger.config import load_config
from ledger.queries.fixes import fix_for
from ledger.row import Row
from scripts.cli import COMMANDS, main
from scripts.simulator.story import afternoon
from tests.support.lab import squeezed
from tests.support.live import ROOT

PAGES = {path: path.read_text() for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))}
EVERYTHING = "\n".join(PAGES.values())


def examples(language):
    found = re.findall(rf"```{language}\n(.*?)```", EVERYTHING, re.DOTALL)
    assert found
    return found


def test_every_query_returns_rows(lab):
    afternoon(lab)
    assert all(lab.json("sql", query) for query in examples("sql"))


def test_the_readme_shows_what_the_demo_prints(lab):
    afternoon(lab)
    printed = squeezed("".join(lab.cli(*it.split()).output for it in ("report", "misses", "profile --by tool")))
    shown = "\n\n".join(re.findall(r"```text\n(.*?)```", PAGES[ROOT / "README.md"], re.DOTALL))
    assert "Wasted" in shown
    assert all(squeezed(paragraph) in printed for paragraph in shown.split("\n\n"))


@pytest.mark.parametrize("example", examples("yaml"))
def test_every_config_example_sets_something(tmp_path, example):
    (tmp_path / "config.yaml").write_text(example)
    assert load_config(tmp_path / "config.yaml").model_fields_set


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("ledger.md", [*Row.__struct_fields__, *get_args(Kind)]),
        ("misses.md", MISS_CAUSES),
        ("commands.md", [f"cacheprof {command}" for command in COMMANDS]),
    ],
)
def test_every_name_is_documented(page, names):
    assert [name for name in names if not re.search(f"`{name}[` ]", PAGES[ROOT / "docs" / page])] == []


def test_every_flag_in_the_docs_and_the_fixes_exists():
    fixes = (ROOT / "ledger/queries/fixes.yaml").read_text()
    quoted = re.findall(r"`cacheprof ([a-z]+)([^`\n]*)", EVERYTHING + fixes)
    for command, rest in quoted + re.findall(r"^cacheprof (\w+)(.*)", "".join(examples("sh")), re.MULTILINE):
        options = main.get_command(None, command).params
        known = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
        assert set(re.findall(r"--[\w-]+", rest.partition(" -- ")[0])) <= known, (command, rest)


def test_every_link_leads_somewhere():
    for path, page in PAGES.items():
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page):
            assert (path.parent / target).exists(), (path.name, target)


@pytest.mark.parametrize("cause", sorted(set(MISS_CAUSES) - set(EXPECTED)))
def test_every_avoidable_cause_has_a_fix(cause):
    assert fix_for(cause, None, None)
