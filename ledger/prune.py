"""Deletes calls, and what the working state remembers of them."""

from contextlib import closing
from datetime import datetime

from ledger.filters import Filters
from ledger.ledger import Ledger
from ledger.queries.calls import Calls
from ledger.recording.faults import Faults
from ledger.recording.running_totals import RunningTotals
from ledger.recording.traces import SavedTraces
from ledger.storage import pruned, state
from ledger.storage.payloads import PayloadRing


def prune(ledger: Ledger, filters: Filters, up_to: datetime | None) -> None:
    """A conversation's blocks stay for as long as any of its requests, which build on them."""
    with ledger.writing() as db, closing(state.connect(ledger.path)) as working:
        calls = Calls(db, filters).where(f"started_at <= '{up_to or datetime.max}' OR started_at IS NULL")
        traces = SavedTraces(working, Faults())
        query = "SELECT id FROM calls WHERE id IN (SELECT unnest($saved::VARCHAR[]))"
        with working:
            traces.forget(calls.column(str, query, saved=traces.ids()))
        PayloadRing(working).clear()
        db.begin()
        pruned.remember(db, calls.condition)
        db.execute(
            f"""DELETE FROM requests WHERE {calls.condition};
                DELETE FROM prompts WHERE NOT EXISTS (FROM requests WHERE conversation_id = prompts.conversation_id);
                DELETE FROM pieces WHERE NOT EXISTS (FROM prompts WHERE segment_id = pieces.segment_id)"""
        )
        db.commit()
        RunningTotals(working).clear()
