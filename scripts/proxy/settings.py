"""What makes one proxy differ from another, and where each keeps its files."""

import hmac
import json
import os
import re
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from ledger.errors import UserError
from ledger.storage.paths import MAX_CONFIG_BYTES, data_folder, default_config, secret_in
from scripts.proxy.routes import DEFAULT_PORTS, UserProxies, authority

SOURCE_ROOT = Path(__file__).parents[2]
PROFILER = SOURCE_ROOT / "addons" / "profiler.py"


class Recording(NamedTuple):
    """The options of `cacheprof run` that the proxy acts on."""

    ledger: str
    config: str | None = None
    hosts: tuple[str, ...] = ()
    web: bool = False
    ttl: str = "off"
    keep_warm: bool = False
    payloads: int = 0
    otel: bool = False
    simulate: bool = False


class Gateway(NamedTuple):
    """A server that a base URL names."""

    scheme: str
    host: str
    port: int

    @classmethod
    def parse(cls, url: str) -> Self:
        parts = urlsplit(url.strip())
        if parts.scheme not in DEFAULT_PORTS or not re.fullmatch(r"[\w.:-]+", parts.hostname or ""):
            raise ValueError("not an HTTP URL")
        return cls(parts.scheme, parts.hostname or "", parts.port or DEFAULT_PORTS[parts.scheme])

    @property
    def url(self) -> str:
        return f"{self.scheme}://{authority(self.host, self.port)}"


class ProxySettings(NamedTuple):
    """Runs with equal settings share a proxy. They may hold a password, so they are never written to disk."""

    recording: Recording
    routes: UserProxies
    gateways: list[str]  # their URLs, without a path
    trusted_cas: str  # a file of every CA that the user's own tools trust

    def encode(self) -> bytes:
        parts = {"recording": self.recording._asdict(), "routes": self.routes._asdict()}
        return json.dumps(self._asdict() | parts).encode() + b"\n"

    @classmethod
    def decode(cls, line: bytes) -> Self:
        fields = json.loads(line)
        return cls(
            **fields | {"recording": Recording(**fields["recording"]), "routes": UserProxies(**fields["routes"])}
        )

    def folder(self) -> "ProxyFolder":
        telemetry = sorted(item for item in os.environ.items() if self.recording.otel and item[0].startswith("OTEL_"))
        # A home folder may be shared with other machines and containers, whose loopback is not ours.
        place = [socket.gethostname(), _network_namespace(), sys.prefix, str(SOURCE_ROOT), str(default_config())]
        identity = self.encode() + json.dumps([place, telemetry, _route_keys(self.recording.config)]).encode()
        return ProxyFolder(proxies_folder() / hmac.new(password().encode(), identity, "sha256").hexdigest()[:16])


class ProxyFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.start_lock = path / "start.lock"  # held while deciding to start or to stop
        self.life_lock = path / "life.lock"  # held by whoever has the listening socket
        self.port_file = path / "port"  # touched by each run, to put off the stop
        self.log = path / "log"

    def agent_settings(self, always_on: str | None) -> Path:
        """A file that makes an agent use this proxy whatever its other settings say."""
        return self.path / f"settings-{always_on or 'run'}.json"

    @property
    def port(self) -> int:
        """0 before the first start."""
        with suppress(FileNotFoundError, ValueError):
            return int(self.port_file.read_text())
        return 0


def proxies_folder() -> Path:
    return data_folder() / "proxies"


def authority_folder() -> Path:
    return data_folder() / "ca"


def password() -> str:
    """Of all of this user's proxies."""
    return secret_in(proxies_folder() / "password.key")[:16].hex()


def _route_keys(config: str | None) -> list[str | None]:
    """A proxy reads them from its own environment, so a run with other keys needs another proxy."""
    with suppress(OSError, UserError):
        with Path(config or default_config()).open("rb") as file:
            names_a_key = b"api_key_env" in file.read(MAX_CONFIG_BYTES).replace(b"\0", b"")  # in UTF-8 or UTF-16
        if names_a_key:
            from ledger.config import load_config  # it would double the memory of a waiting run

            return [os.environ.get(it.api_key_env) for it in load_config(config).routes if it.api_key_env]
    return []


def _network_namespace() -> int | None:
    with suppress(OSError):
        return Path("/proc/self/ns/net").stat().st_ino
    return None
