"""The HTML report: one file that works offline and is safe to share.

It holds no prompt text, project, branch, tag, session id or fingerprint.
"""

from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

import jinja2

from classifier.durations import duration
from ledger import wording
from ledger.config import load_config
from ledger.findings import context, policies, totals
from ledger.findings.advice import advise
from ledger.findings.calls import Calls, Record
from ledger.findings.timeline import timelines
from ledger.storage.paths import write_private
from scripts.formats import plain

_FOLDER = Path(__file__).parent
_PARTS_SHOWN = 8


def write_page(calls: Calls, path: Path) -> None:
    summary, filling = totals.summary(calls), context.composition(calls)
    replay = policies.replay(calls, load_config().keep_warm.max_pings)
    conversations = timelines(calls)
    chart_data = {
        "kinds": _bars((it["kind"], it["cost_usd"]) for it in summary["groups"]),
        "days": [{"day": day, "cost": cost, "wasted": wasted} for day, cost, wasted in _days(calls)],
        "context": _bars(
            (wording.fill_label(it["part"], it["name"]), it["cost_usd"]) for it in filling["parts"][:_PARTS_SHOWN]
        ),
        "policies": _bars(
            [("what you paid", replay["actual_usd"])]
            + [(wording.POLICY_LABELS[name], cost) for name, cost in replay["policies"].items()]
        ),
        "conversations": [[_turn(turn, it["id"]) for turn in it["turns"]] for it in conversations],
    }
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["visible"] = wording.safe
    page = templates.get_template("page.html").render(
        summary=summary,
        advice=advise(calls, replay, filling),
        replay=replay,
        filling=filling,
        conversations=conversations,
        data=plain(chart_data),
        plotly=_plotly(),
        words=wording,
    )
    write_private(path, page.encode())


def _days(calls: Calls) -> list[tuple[str, float, float]]:
    return [(it["day"], it["cost_usd"] or 0, it["wasted_usd"] or 0) for it in totals.summary(calls, "day")["groups"]]


def _bars(pairs: Iterable[tuple[str | None, float | None]]) -> list[Record]:
    return [{"label": wording.safe(label), "usd": usd or 0, "text": wording.dollars(usd)} for label, usd in pairs]


def _turn(turn: Record, conversation_id: str) -> Record:
    verdict, prompt = wording.verdict(turn["miss_cause"], turn["cache_read_tokens"]), turn["prompt"]
    detail = turn["miss_detail"] and wording.safe(turn["miss_detail"])
    return {
        "id": turn["id"],
        "at": turn["started_at"],
        "title": f"{turn['kind']} on {wording.safe(turn['model'])}, {wording.dollars(turn['cost_usd'])}",
        "read": turn["cache_read_tokens"] or 0,
        "written": turn["cache_write_tokens"] or 0,
        "uncached": turn["uncached_tokens"] or 0,
        "idle": duration(turn["idle_seconds"]) if (turn["idle_seconds"] or 0) >= 120 else None,
        "verdict": verdict,
        "cause": turn["miss_cause"],
        "detail": wording.miss_sentence(detail, turn["lost_tokens"], turn["wasted_usd"])
        if verdict == "MISS"
        else detail,
        "alive": [
            [
                "this conversation"
                if it["conversation_id"] == conversation_id
                else f"{it['kind']} {it['conversation_id'][:6]}",
                wording.tokens(it["tokens"]),
                duration(it["seconds_left"]),
            ]
            for it in turn["alive"]
        ],
        "prompt": prompt
        and {key: prompt[key] for key in ("base_id", "kept", "blocks_read", "marked")}
        | {
            "blocks": [
                [it["position"], it["path"], it["type"], wording.safe(it["name"] or ""), it["size"]]
                for it in prompt["blocks"]
            ]
        },
    }


def _plotly() -> str:
    """The chart library's script, without the cost of importing its Python half."""
    package = find_spec("plotly")
    assert package and package.origin
    return Path(package.origin).with_name("package_data").joinpath("plotly.min.js").read_text(encoding="utf-8")
