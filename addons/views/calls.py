"""Which flows the views can show."""

from mitmproxy import contentviews, http

from addons.flows import endpoint_of, is_turn
from classifier.dialects import Dialect, foreign, responses
from classifier.vocabulary import UNBILLED

ABOVE_BUILT_IN_VIEWS = 2


def dialect_of(flow: http.HTTPFlow) -> Dialect | None:
    if is_turn(flow):
        return responses
    endpoint = endpoint_of(flow)
    if endpoint is None or endpoint.kind in UNBILLED or endpoint.dialect is foreign:
        return None
    return endpoint.dialect


def llm_flow(metadata: contentviews.Metadata, side: type[http.Message]) -> http.HTTPFlow | None:
    flow = metadata.flow
    if isinstance(flow, http.HTTPFlow) and isinstance(metadata.http_message, side) and dialect_of(flow):
        return flow
    return None
