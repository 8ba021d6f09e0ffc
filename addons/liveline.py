"""Prints one line for each call in mitmdump, and a warning as a miss happens."""

from mitmproxy import ctx

from addons.record import Record
from ledger.row import Row


class LiveLine:
    name = "cacheprof_liveline"

    def __init__(self, record: Record) -> None:
        self._record = record

    def running(self) -> None:
        is_mitmdump = ctx.master.addons.get("dumper") is not None
        wanted = is_mitmdump and getattr(ctx.options, "termlog_verbosity", "info") != "error"
        if wanted and not ctx.options.has_changed("flow_detail"):
            ctx.options.update(flow_detail=0)  # mitmdump's own lines would bury ours, and they show query strings
        self._record.listen(self._print, wanted)

    def _print(self, row: Row) -> None:
        from addons.display import print_call  # rich is slow to import, and a quiet proxy never needs it

        print_call(row)
