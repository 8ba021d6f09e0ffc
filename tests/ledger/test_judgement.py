from datetime import datetime

import pytest

from ledger.queries.judgement import judge
from ledger.row import Row

LATE = {"miss_cause": "ttl_expired", "miss_detail": "idle 9m", "lost_tokens": 9000, "wasted_usd": 0.5}
PAID = "idle 9m; 9,000 tokens paid for again, $0.50"
DIAGNOSED = {"provider_miss_reason": "tools_changed", "provider_agrees": False}


@pytest.mark.parametrize(
    ("fields", "heading", "sentences"),
    [
        ({}, "No cache usage reported", []),
        ({"cache_read_tokens": 0}, "Nothing cached", []),
        ({"route_ms": 5, "host": "gpu.internal"}, "Routed, so its cache is not judged", []),
        ({"outcome": "error", "status": 529}, "FAILED error", ["the provider answered with status 529"]),
        (LATE | DIAGNOSED, "MISS ttl_expired", [PAID, "The provider says tools_changed, which disagrees."]),
        (LATE | DIAGNOSED | {"source": "transcript"}, "MISS ttl_expired", [PAID]),
        ({"cache_read_tokens": 9, "prefix_change": "x"}, "HIT", ["The prefix changed, though little was lost: x"]),
    ],
)
def test_a_call_is_judged_in_words(fields, heading, sentences):
    judgement = judge(Row(id="a", started_at=datetime(2027, 1, 2), **fields))
    assert (judgement.heading, judgement.sentences) == (heading, sentences)
