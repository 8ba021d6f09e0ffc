from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from scripts.simulator.provider import Response
from scripts.simulator.server import serving
from tests.support.lab import query
from tests.support.live import Scripted, free_port, mitm
from tests.support.wire import sse, stream_events, usage

REPLY = sse(stream_events(usage(3, 700, 90, cache_creation={"ephemeral_1h_input_tokens": 60})))


def one_call(ledger, monkeypatch, endpoint, **options):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
    monkeypatch.setenv("OTEL_SERVICE_NAME", "laptop")
    with serving(Scripted(lambda body: [REPLY])) as upstream, mitm(ledger, upstream.url, **options) as proxy:
        assert proxy.post() == REPLY
    assert query(ledger, "SELECT count(*) FROM requests") == [(1,)]


def test_a_call_is_one_span_but_only_once_switched_on(ledger, tmp_path, monkeypatch):
    collector = Scripted(lambda body: Response(200, []))
    with serving(collector) as receiver:
        one_call(tmp_path / "off.duckdb", monkeypatch, receiver.url)
        one_call(ledger, monkeypatch, receiver.url, otel="true")
    [(_, body)] = collector.received
    [batch] = ExportTraceServiceRequest.FromString(body).resource_spans
    [span] = batch.scope_spans[0].spans
    found = {
        it.key: getattr(it.value, it.value.WhichOneof("value")) for it in (*span.attributes, *batch.resource.attributes)
    }
    expected = {
        "service.name": "laptop",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.usage.input_tokens": 793,
        "gen_ai.usage.cache_read.input_tokens": 700,
        "gen_ai.usage.cache_write.input_tokens": 90,
        "cacheprof.cache_write_1h_tokens": 60,
        "cacheprof.cache_write_short_tokens": 30,
        "cacheprof.kind": "main",
        "cacheprof.cost_usd": query(ledger, "SELECT cost_usd FROM requests")[0][0],
    }
    assert (span.name, {key: found[key] for key in expected}) == ("chat claude-sonnet-5-5", expected)


def test_a_dead_collector_touches_neither_traffic_nor_the_ledger(ledger, monkeypatch):
    one_call(ledger, monkeypatch, f"http://127.0.0.1:{free_port()}", otel="true")
