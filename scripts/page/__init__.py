"""The HTML report: one file that works offline and is safe to share.

It holds no prompt text, project, branch, tag, session id or fingerprint.
"""

from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

import jinja2

from classifier import wording
from ledger.config import load_config
from ledger.queries import totals
from ledger.queries.advice import review
from ledger.queries.calls import Calls
from ledger.queries.policies import POLICY_LABELS
from ledger.queries.request import StoredPrompt
from ledger.queries.timeline import Step, timelines
from ledger.storage.paths import write_private
from scripts.output.data import plain

_FOLDER = Path(__file__).parent
_PARTS_SHOWN = 8
_PAUSE_SECONDS = 120  # a longer one is marked on the timeline


def write_page(calls: Calls, path: Path) -> None:
    found, conversations = review(calls, load_config().keep_warm.max_pings), timelines(calls)
    policies = [(POLICY_LABELS[name], cost) for name, cost in found.replay.policies.items()]
    days = totals.summary(calls, "day").groups
    chart_data = {
        "kinds": _bars((it.key, it.cost_usd) for it in found.totals.groups),
        "days": [{"day": it.key, "cost": it.cost_usd or 0, "wasted": it.wasted_usd or 0} for it in days],
        "context": _bars((it.label, it.cost_usd) for it in found.context.parts[:_PARTS_SHOWN]),
        "policies": _bars([("what you paid", found.replay.actual_usd), *policies]),
        "conversations": [list(map(_step, it.steps)) for it in conversations],
    }
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["visible"] = wording.safe
    page = templates.get_template("page.html").render(
        summary=found.totals,
        advice=found.advice,
        replay=found.replay,
        filling=found.context,
        conversations=conversations,
        data=plain(chart_data),
        plotly=_plotly(),
        words=wording,
    )
    write_private(path, page.encode())


def _bars(pairs: Iterable[tuple[str | None, float | None]]) -> list[dict[str, object]]:
    return [{"label": wording.safe(label), "usd": usd or 0, "text": wording.dollars(usd)} for label, usd in pairs]


def _step(step: Step) -> dict[str, object]:
    call, idle = step.call, step.call.idle_seconds or 0
    verdict, detail = wording.verdict(call.miss_cause, call.cache_read_tokens), wording.safe(call.miss_detail or "")
    alive = []
    for it in step.alive:
        is_own = it.conversation_id == call.conversation_id
        name = "this conversation" if is_own else f"{it.kind} {it.conversation_id[:6]}"
        alive.append([name, wording.tokens(it.tokens), wording.duration(it.seconds_left(call.started))])
    return {
        "id": call.id,
        "at": call.started_at,
        "title": f"{call.kind} on {wording.safe(call.model)}, {wording.dollars(call.cost_usd)}",
        "read": call.cache_read_tokens or 0,
        "written": call.cache_write_tokens or 0,
        "uncached": call.uncached_tokens or 0,
        "idle": wording.duration(idle) if idle >= _PAUSE_SECONDS else None,
        "verdict": verdict,
        "cause": call.miss_cause,
        "detail": wording.miss_sentence(detail, call.lost_tokens, call.wasted_usd) if verdict == "MISS" else detail,
        "alive": alive,
        "prompt": _prompt(step.prompt) if step.prompt else None,
    }


def _prompt(prompt: StoredPrompt) -> dict[str, object]:
    return {
        "base_id": prompt.base_id,
        "kept": prompt.kept,
        "blocks_read": prompt.blocks_read,
        "marked": [{"block": it.index, "ttl": it.ttl} for it in prompt.markers],
        "blocks": [[it.position, it.path, it.type, wording.safe(it.name or ""), it.size] for it in prompt.blocks],
    }


def _plotly() -> str:
    """The chart library's script, without the cost of importing its Python half."""
    package = find_spec("plotly")
    assert package and package.origin
    return Path(package.origin).with_name("package_data").joinpath("plotly.min.js").read_text(encoding="utf-8")
