"""Why a call in a transcript missed, though its prompt is out of sight."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.support.lab import START, cli, query
from tests.support.wire import message, usage

LAST = "SELECT miss_cause, miss_sort FROM requests ORDER BY started_at DESC LIMIT 1"


class Transcript:
    """Three calls that hit, of 20,000, 40,000 and 60,000 tokens."""

    def __init__(self, tool="Bash"):
        self.lines, self.now, self.fields = [], START, {"version": "2.1.0", "effort": "high"}
        for number in range(3):
            self.add(type="user")
            self.reply(20_000 * number, 20_000, tool if number == 2 else "Read")

    def add(self, **line):
        self.now += 1
        at, parent = datetime.fromtimestamp(self.now, UTC).isoformat(), str(len(self.lines) - 1)
        self.lines.append({"uuid": str(len(self.lines)), "parentUuid": parent, "timestamp": at} | self.fields | line)

    def reply(self, read, write, tool="Read"):
        content = [{"type": "tool_use", "name": tool}]
        self.add(type="assistant", message=message(usage(0, read, write), id=str(self.now), content=content))

    def verdict(self, read, ledger):
        self.reply(read, 61_000 - read)
        path = Path.home() / "session.jsonl"
        path.write_text("\n".join(map(json.dumps, self.lines)))
        cli("import", path, "--ledger", ledger)
        assert "nothing on your side" not in cli("misses", "--ledger", ledger).output
        return query(ledger, LAST)[0]


@pytest.mark.parametrize(
    ("read", "sort"), [(0, "nothing read"), (12_000, "opening prompt"), (39_990, "earlier call"), (30_000, None)]
)
def test_where_the_read_stopped(ledger, read, sort):
    assert Transcript().verdict(read, ledger) == ("unexplained", sort)


@pytest.mark.parametrize(
    ("line", "fields", "read", "expected"),
    [
        ({"type": "system", "subtype": "microcompact_boundary"}, {}, 30_000, ("history_changed", "microcompaction")),
        ({"type": "user"}, {"effort": "low"}, 12_000, ("params_changed", "effort")),
        ({"type": "user"}, {"version": "2.1.1"}, 12_000, ("system_changed", "new version")),
        ({"type": "user"}, {"version": "2.1.1"}, 40_000, ("unexplained", "earlier call")),
        ({"type": "user", "parentUuid": "1"}, {}, 20_000, ("rewound", None)),
    ],
)
def test_what_the_agent_logged(ledger, line, fields, read, expected):
    transcript = Transcript()
    transcript.fields |= fields
    transcript.add(**line)
    assert transcript.verdict(read, ledger) == expected


@pytest.mark.parametrize(
    ("tool", "seconds", "expected"),
    [
        ("ToolSearch", 1, ("tools_changed", "load")),
        ("AskUserQuestion", 900, ("ttl_expired", "idle user")),
        ("Bash", 900, ("ttl_expired", "slow tool")),
    ],
)
def test_the_tool_that_was_called(ledger, tool, seconds, expected):
    transcript = Transcript(tool)
    transcript.now += seconds
    transcript.add(type="user", toolUseResult={})
    assert transcript.verdict(0, ledger) == expected


def test_a_transcript_cannot_show_what_was_never_asked_for(ledger):
    Transcript().verdict(0, ledger)
    assert json.loads(cli("report", "--json", "--ledger", ledger).stdout)["unasked_share"] is None
