"""Which way a connection would have gone without cacheprof: direct, or through the user's own proxy."""

import base64
import re
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import Literal, NamedTuple, Self
from urllib.parse import unquote_to_bytes, urlsplit

from ledger.errors import UserError

DEFAULT_PORTS = {"http": 80, "https": 443}
LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Upstream(NamedTuple):
    """The user's own proxy."""

    scheme: Literal["http", "https"]
    host: str
    port: int
    authorization: str | None

    @classmethod
    def parse(cls, url: str) -> Self:
        """People leave `/`, `#` and `@` unescaped in a password, so no error may quote the URL."""
        has_scheme = re.match(r"(\w+)://(.*)", url.strip(), re.DOTALL)
        scheme, rest = (has_scheme[1].lower(), has_scheme[2]) if has_scheme else ("http", url.strip())
        if scheme not in DEFAULT_PORTS:
            raise UserError(f"Your proxy is a {scheme} proxy, and only an HTTP one can be chained.")
        login, _, address = rest.rpartition("@")
        try:
            parts = urlsplit(f"//{address}")
            host, port = parts.hostname, parts.port or DEFAULT_PORTS[scheme]
        except ValueError:
            host = None
        if not host:
            raise UserError("Your proxy variable should be like http://user:password@host:port.")
        user, _, secret = login.partition(":")
        credentials = unquote_to_bytes(f"{user}:{secret}".encode(errors="surrogateescape"))
        authorization = f"Basic {base64.b64encode(credentials).decode()}" if login else None
        return cls("https" if scheme == "https" else "http", host, port, authorization)

    @property
    def url(self) -> str:
        return f"{self.scheme}://{authority(self.host, self.port)}"


class UserProxies(NamedTuple):
    https_proxy: str = ""
    http_proxy: str = ""
    exceptions: tuple[str, ...] = ()  # the entries of NO_PROXY

    @classmethod
    def of(cls, environment: Mapping[str, str]) -> Self:
        def variable(name: str) -> str:
            return environment.get(name.lower()) or environment.get(name, "")  # most tools prefer lower case

        listed = f"{environment.get('no_proxy', '')} {environment.get('NO_PROXY', '')}"
        return cls(
            https_proxy=variable("HTTPS_PROXY") or variable("ALL_PROXY"),
            http_proxy=variable("HTTP_PROXY") or variable("ALL_PROXY"),
            exceptions=tuple(dict.fromkeys(listed.replace(",", " ").split())),
        )

    def for_tunnel(self, host: str, port: int, names_itself: bool = False) -> Upstream | None:
        """With only HTTP_PROXY set, Node clients use it for everything. curl, git and Go programs go direct,
        and unlike Node's they send a User-Agent with CONNECT."""
        return self._via(self.https_proxy or ("" if names_itself else self.http_proxy), host, port)

    def for_request(self, needs_tls: bool, host: str, port: int, user_agent: str) -> Upstream | None:
        if needs_tls:
            return self.for_tunnel(host, port)
        # Claude Code has one proxy for both schemes, and prefers HTTPS_PROXY. No company's can reach this machine.
        has_one_proxy = user_agent.startswith("claude-cli/") and host not in LOOPBACK
        return self._via((has_one_proxy and self.https_proxy) or self.http_proxy, host, port)

    def _via(self, proxy: str, host: str, port: int) -> Upstream | None:
        if not proxy or any(covers(entry, host, port) for entry in self.exceptions):
            return None
        return Upstream.parse(proxy)


def covers(entry: str, host: str, port: int | None = None) -> bool:
    """Whether an entry of NO_PROXY applies, in any of the spellings that clients accept."""
    if entry == "*":
        return True
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    name, only_port = split_entry(entry)
    host = host.lower().rstrip(".")
    return (host == name or host.endswith(f".{name}")) and (port is None or only_port in (None, port))


def split_entry(entry: str) -> tuple[str, int | None]:
    """The domain that an entry of NO_PROXY names, and its port if it has one."""
    with_port = re.fullmatch(r"(\[.+\]|[^:]+):(\d{1,5})", entry)
    name, port = (with_port[1], int(with_port[2])) if with_port else (entry, None)
    return name.lower().strip("[]*."), port


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
