"""SQL for one row of `requests` that several queries share. The prices come from ledger/rates.py."""

from duckdb import Expression, SQLExpression

from classifier.vocabulary import FORKS
from ledger.rates import Rates


def _or_zero(column: str) -> Expression:
    return SQLExpression(f"coalesce({column}, 0)")


_RATES = Rates(*map(SQLExpression, ("input_rate", "read_rate", "write_rate", "coalesce(write_1h_rate, write_rate)")))
_WRITES = [_or_zero(f"cache_{name}_tokens") for name in ("write", "write_1h", "write_12h")]

PROMPT = "(uncached_tokens + coalesce(cache_read_tokens, 0) + coalesce(cache_write_tokens, 0))"
FAMILY = f"if(kind IN {FORKS}, 'main', kind)"
# The share of its writes that were for an hour, or would have been.
SHARE_1H = "coalesce(cache_write_1h_tokens / nullif(cache_write_tokens, 0), (ttl_seconds = 3600)::INT, 0)"


def read_usd(tokens: str) -> str:
    return str(_RATES.read_usd(SQLExpression(tokens)))


def uncached_usd(tokens: str) -> str:
    none = SQLExpression("0")
    return str(_RATES.fresh_usd(SQLExpression(tokens), none, none, none))


def rebuild_usd(tokens: str, share_1h: str = SHARE_1H) -> str:
    return str(_RATES.rebuild_usd(SQLExpression(tokens), SQLExpression(share_1h)))


# What the call cost apart from its reads and writes, which no cache policy changes.
_CACHE_USD = _RATES.fresh_usd(SQLExpression("0"), *_WRITES) + _RATES.read_usd(_or_zero("cache_read_tokens"))
FIXED_USD = f"(cost_usd - coalesce({_CACHE_USD}, 0))"
