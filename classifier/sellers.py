"""Who sells a call. The host decides; a model's name is only a guess, for a gateway that we do not know."""

import re
from contextlib import suppress
from functools import cache, lru_cache
from ipaddress import ip_address

from classifier.tables import Provider, built_in, matches_host, price_list

LOCAL, UNKNOWN = "local", "unknown"

_SELLS_NO_CHAT = ("cursor", "typesafe", "voyageai")  # so there is no reason to decrypt their hosts
_PRIVATE_NAME = re.compile(r"^[^.]+$|\.(local|localhost|lan|home\.arpa|docker\.internal)$")
_SOUNDS_LIKE_AN_LLM = re.compile(r"(^|[.-])((lite)?llms?|inference|ai-?gateway)[.-]|^api\.[\w-]+\.ai$")


@cache
def providers() -> list[Provider]:
    own = built_in("providers", Provider)
    covered = {*(it.price_list or it.name for it in own), *_SELLS_NO_CHAT}
    listed = price_list.sellers_by_host().items()
    return [*own, *(Provider(name=name, hosts=(host,)) for host, name in listed if name not in covered)]


@lru_cache(maxsize=256)
def provider_at(host: str) -> Provider | None:
    """Its calls are decrypted by default."""
    return next((provider for provider in providers() if matches_host(host, provider.hosts)), None)


def provider_called(name: str | None) -> Provider | None:
    return next((provider for provider in providers() if name in (provider.name, *provider.aliases)), None)


@lru_cache(maxsize=256)
def seller(host: str, path: str, model: str | None, is_gateway: bool = False) -> str:
    """`is_gateway` says that a server of the user's own is known to pass its calls on."""
    if provider := provider_at(host):
        return provider.name
    if listed := price_list.seller_at(f"https://{host}{path}"):
        return listed
    guess = next((it.name for it in providers() if it.path and it.path.search(path)), None) or maker_of(model)
    runs_it = _is_private(host) and not (guess or is_gateway or (model or "").endswith("cloud"))
    return LOCAL if runs_it else guess or UNKNOWN


@lru_cache(maxsize=256)
def logged_seller(logged_name: str | None, model: str | None) -> str:
    """By the name that an agent's log gives it, if any."""
    provider = provider_called(logged_name)
    return provider.name if provider else maker_of(model) or UNKNOWN


def maker_of(model: str | None) -> str | None:
    """Of a model that nobody else can run."""
    return next((it.name for it in providers() if it.models and it.models.search(model or "")), None)


def is_guessed(provider: str, host: str | None) -> bool:
    named = provider_called(provider)
    return bool(host and named and (named.models or named.path) and provider_at(host) is None)


def may_serve_models(host: str) -> bool:
    """For a host that was tunnelled."""
    listed = price_list.seller_at(f"https://{host}/")
    return listed not in (None, "google", *_SELLS_NO_CHAT) or bool(_SOUNDS_LIKE_AN_LLM.search(host))


def _is_private(host: str) -> bool:
    with suppress(ValueError):
        return not ip_address(host).is_global
    return bool(_PRIVATE_NAME.search(host))
