"""The cacheprof stack: `mitmdump -s addons/profiler.py`, and the same with mitmweb or mitmproxy."""

from mitmproxy import ctx

from addons.annotate import Annotate
from addons.callview import CallViews
from addons.guard import Guard
from addons.http1 import Http1
from addons.keepwarm import KeepWarm
from addons.levers import Levers
from addons.liveline import LiveLine
from addons.options import Options
from addons.record import Record
from addons.tap import Tap
from addons.turnflows import TurnFlows


def stack() -> list[object]:
    options = Options()
    record = Record(options)
    return [
        options,
        Guard(options),
        Http1(),
        Levers(options),
        Tap(),
        KeepWarm(options, record),
        TurnFlows(record),
        Annotate(record),
        CallViews(options),
        LiveLine(record),
        record,  # last, so that it sees what the others did and who wants its rows
    ]


# mitmproxy runs this file again whenever it is touched. Calls in flight need the same addons afterwards.
if not hasattr(ctx.master, "cacheprof"):
    ctx.master.cacheprof = stack()  # type: ignore[attr-defined]
addons = ctx.master.cacheprof  # type: ignore[attr-defined]
