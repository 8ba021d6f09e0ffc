"""One OpenTelemetry span a call, under the GenAI conventions. The standard OTEL_* variables configure it."""

import os
import threading
from importlib import import_module

from ledger.errors import UserError
from ledger.row import Row

try:
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.trace import SpanKind, StatusCode
except ImportError as error:
    raise UserError("install cacheprof with its `otel` extra") from error

_PATIENCE = 1.0  # seconds; a dead collector must not hold up the worker
_PROVIDERS = {
    "bedrock": "aws.bedrock",
    "vertex": "gcp.vertex_ai",
    "google": "gcp.gemini",
    "azure": "azure.ai.inference",
    "xai": "x_ai",
}
_OWN_COLUMNS = (
    "id",
    "session_id",
    "harness",
    "kind",
    "agent_type",
    "outcome",
    "project",
    "tag",
    "cost_usd",
    "cache_write_1h_tokens",
    "miss_cause",
    "miss_location",
    "lost_tokens",
    "wasted_usd",
)


class Spans:
    def __init__(self) -> None:
        resource = Resource.create({"service.name": "cacheprof"}).merge(OTELResourceDetector().detect())
        protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
        exporters = import_module(
            f"opentelemetry.exporter.otlp.proto.{'grpc' if protocol == 'grpc' else 'http'}.trace_exporter"
        )
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        if os.environ.get("OTEL_TRACES_EXPORTER") != "none":
            self._provider.add_span_processor(BatchSpanProcessor(exporters.OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("cacheprof")

    def add(self, row: Row) -> None:
        start = int(row.started * 1e9)
        span = self._tracer.start_span(
            f"chat {row.model or ''}".strip(),
            kind=SpanKind.CLIENT,
            attributes=_attributes(row),
            start_time=start,
        )
        if row.outcome in ("error", "truncated"):
            span.set_status(StatusCode.ERROR)
            span.set_attribute("error.type", str(row.status) if (row.status or 0) >= 400 else row.outcome)
        span.end(start + int((row.duration_ms or 0) * 1e6))

    def flush(self) -> None:
        """A CI job may end, and take the proxy with it, before the next batch is due."""
        export = threading.Thread(target=self._provider.force_flush, daemon=True)
        export.start()
        export.join(_PATIENCE)


def _attributes(row: Row) -> dict[str, str | int | float]:
    write = row.cache_write_tokens
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _PROVIDERS.get(row.provider, row.provider),
        "gen_ai.request.model": row.model,
        "gen_ai.response.model": row.model,
        "gen_ai.response.id": row.response_id,
        "gen_ai.conversation.id": row.conversation_id,
        "gen_ai.usage.input_tokens": None if row.uncached_tokens is None else row.prompt_tokens,
        "gen_ai.usage.output_tokens": row.output_tokens,
        "gen_ai.usage.reasoning.output_tokens": row.reasoning_tokens,
        "gen_ai.usage.cache_read.input_tokens": row.cache_read_tokens,
        "gen_ai.usage.cache_write.input_tokens": write,
        "cacheprof.cache_write_short_tokens": write and write - (row.cache_write_1h_tokens or 0),
        **{f"cacheprof.{column}": getattr(row, column) for column in _OWN_COLUMNS},
    }
    return {key: value for key, value in attributes.items() if value is not None}
