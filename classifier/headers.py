"""The few things that we take from headers. No other header leaves the analysis."""

import re

from classifier.values import Headers

_CREDENTIALS = ("x-api-key", "authorization", "x-goog-api-key", "api-key")
_TENANTS = (
    "anthropic-organization-id",
    "anthropic-workspace-id",
    "openai-organization",
    "openai-project",
    "chatgpt-account-id",
)
_SHORT_LIVED = re.compile(r"Bearer (sk-ant-oat|ya29\.|eyJ|bedrock-api-key-)|ASIA")
_AWS_KEY = re.compile(r"Credential=([^/]+)")
_RATE_LIMIT = re.compile(
    r"(anthropic-(ratelimit|priority|fast)|x-ratelimit)-[\w-]{1,60}|retry-after"
    r"|x-codex-[\w-]{0,60}(percent|minutes|reset-at|seconds|plan-type|limit|credits-[\w-]{1,20})"
)
_SIGNATURES = ("x-amz-content-sha256", "signature", "content-digest", "digest", "content-md5")
_GATEWAY_PREFIXES = ("x-litellm-", "x-portkey-", "helicone-", "x-kong-")
_SUBSCRIPTION_HOSTS = ("chatgpt.com", "cloudcode-pa.googleapis.com", "githubcopilot.com", "api.kimi.com")
_ROUTING = ("x-session-affinity", "x-grok-conv-id", "session-id", "session_id")


def credential(request: Headers) -> str:
    value = next((request[name] for name in _CREDENTIALS if request.get(name)), "")
    signed = _AWS_KEY.search(value)
    return signed[1] if signed else value


def account(request: Headers, response: Headers) -> str:
    """What tells one payer from another. A token that is renewed every hour does not."""
    secret = credential(request)
    tenants = (response.get(name) or request.get(name, "") for name in _TENANTS)
    return "|".join((*tenants, "" if _SHORT_LIVED.match(secret) else secret))


def routing_key(request: Headers) -> str | None:
    return next((request[name] for name in _ROUTING if name in request), None)


def is_from_gateway(response: Headers) -> bool:
    return any(name.startswith(_GATEWAY_PREFIXES) for name in response)


def on_subscription(host: str, request: Headers) -> bool:
    return host.endswith(_SUBSCRIPTION_HOSTS) or "sk-ant-oat" in credential(request)


def is_signed(request: Headers) -> bool:
    return request.get("authorization", "").startswith("AWS4-") or any(name in request for name in _SIGNATURES)


def betas(request: Headers) -> tuple[str, ...]:
    names = (name.strip() for name in request.get("anthropic-beta", "").split(","))
    return tuple(sorted(name for name in names if re.fullmatch(r"[a-z0-9-]{1,60}", name)))


def rate_limits(response: Headers) -> dict[str, str]:
    return {name: value[:64] for name, value in response.items() if _RATE_LIMIT.fullmatch(name)}
