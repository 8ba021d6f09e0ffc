"""An estimate of what routing kept off the provider's bill."""

from classifier.cache.analyst import Analysis
from classifier.call import Call
from classifier.sellers import seller
from ledger.prices import Pricer
from ledger.row import Row


def avoided_usd(row: Row, call: Call, analysis: Analysis, pricer: Pricer) -> float | None:
    """The provider would have read the last turn's prompt from its cache, and written the rest."""
    before = analysis.previous
    held = min(before.usage.prompt, row.prompt_tokens) if before and before.usage else 0
    if row.uncached_tokens is None:
        return None
    if not analysis.trace.is_routed:
        if before is None or not before.is_routed or row.rates is None:
            return None
        # After a fallback the provider writes the history that it would otherwise have read.
        return -row.rates.rebuild_usd(max(0, held - (row.cache_read_tokens or 0)), row.share_1h)
    read, exchange = max(held, row.cache_read_tokens or 0), call.exchange
    fresh = row.prompt_tokens - read
    at_provider = Row(
        id=row.id,
        started_at=row.started_at,
        provider=seller(exchange.host, exchange.path, row.requested_model),
        model=row.requested_model,
        uncached_tokens=0 if row.breakpoints else fresh,
        cache_read_tokens=read,
        cache_write_tokens=fresh if row.breakpoints else 0,
        cache_write_1h_tokens=fresh if row.breakpoints_1h else 0,
        output_tokens=row.output_tokens,
    )
    pricer.price(at_provider)
    return at_provider.cost_usd
