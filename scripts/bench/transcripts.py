"""A home folder of Claude Code transcripts: real ones if the corpus is beside the checkout, or else generated."""

import json
import random
import shutil
import tarfile
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from classifier.values import Json
from scripts.proxy.settings import SOURCE_ROOT
from scripts.simulator.agent import prose

HISTORY = SOURCE_ROOT.parent / "shared/corpus/history.tar.xz"

_SESSIONS, _TURNS = 200, 80
_USUAL_RESULT_TOKENS = 400  # a few are a hundred times that


def real(home: Path) -> None:
    with tarfile.open(HISTORY) as archive:
        archive.extractall(home, filter="data")
    shutil.rmtree(home / ".codex")  # ccusage is timed on Claude Code's alone


def generated(home: Path) -> None:
    folder = home / ".claude/projects/shop"
    folder.mkdir(parents=True)
    for number in range(_SESSIONS):
        start = datetime(2026, 12, 1, tzinfo=UTC) + timedelta(hours=2 * number)
        (folder / f"session-{number}.jsonl").write_text(turns(f"session-{number}", start, _TURNS))


def turns(session: str, start: datetime, count: int) -> str:
    """As lines of a transcript."""
    lines, parent = [], None
    for number, line in enumerate(_conversation(f"{session}-{start:%j%H%M%S}", count)):
        at = (start + timedelta(seconds=3 * number)).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        place = {"parentUuid": parent, "cwd": "/home/dev/shop", "sessionId": session, "version": "2.1.358"}
        parent = f"{session}-{at}"
        lines.append(json.dumps(place | line | {"uuid": parent, "timestamp": at}, separators=(",", ":")) + "\n")
    return "".join(lines)


def _conversation(name: str, count: int) -> Iterator[Json]:
    """A reply takes a line for each block, and a result is logged twice: for the model and for the screen."""
    rng, text, held, added = random.Random(name), prose(50_000, "result"), 0, 20_000
    for turn in range(count):
        if turn % 12 == 0:
            yield {"type": "user", "message": {"role": "user", "content": f"Now do step {turn}."}}
        usage = {"input_tokens": 3, "cache_read_input_tokens": held, "cache_creation_input_tokens": added}
        reply = {"id": f"msg_{name}_{turn}", "model": "claude-opus-4-6", "usage": usage | {"output_tokens": 200}}
        call = {"type": "tool_use", "id": f"toolu_{name}_{turn}", "name": "Read", "input": {"file_path": f"{turn}.py"}}
        for block in ({"type": "thinking", "thinking": text[:300], "signature": text[:900]}, call):
            yield {"type": "assistant", "requestId": f"req_{name}_{turn}", "message": reply | {"content": [block]}}
        result = text[: int(4 * _USUAL_RESULT_TOKENS * rng.lognormvariate(0, 1.3))]
        content = [{"type": "tool_result", "tool_use_id": call["id"], "content": result}]
        yield {"type": "user", "message": {"role": "user", "content": content}, "toolUseResult": {"content": result}}
        held, added = held + added, 200 + len(result) // 4
