"""CA bundles. Each is named by its content and never deleted, since a process may hold its name for good."""

import hashlib
import os
import re
import ssl
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ledger.storage.paths import make_private, replace_file
from scripts.proxy.settings import authority_folder

CA_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "CODEX_CA_CERTIFICATE",
)
_PIP_CONFIGS = (
    "/etc/pip.conf",
    "/etc/xdg/pip/pip.conf",
    "~/.pip/pip.conf",
    "~/.config/pip/pip.conf",
    "~/Library/Application Support/pip/pip.conf",
)
_PIP_CERT = re.compile(rb"^\s*cert\s*[=:]\s*(.+?)\s*$", re.MULTILINE)


class Trust:
    """What the user's tools trust, by the variable that tells each."""

    def __init__(self, *environments: Mapping[str, str]) -> None:
        self._own = {name: _joined(_read(it.get(name, "")) for it in environments) for name in CA_VARIABLES}
        self._roots = self._own["SSL_CERT_FILE"] or _system_roots()
        # These variables outrank a tool's other ways to name a CA, so what those name must be in the bundle too.
        folders = [folder for it in environments for folder in it.get("SSL_CERT_DIR", "").split(os.pathsep)]
        self._elsewhere = _joined(map(_read, [*folders, *_pip_certificates(environments[0])]))

    def for_proxy(self) -> str:
        """It trusts whatever any of them would have."""
        return _bundle(_joined([_system_roots(), self._elsewhere, *self._own.values()]))

    def for_agent(self, our_ca: str) -> dict[str, str]:
        usual = _joined([self._roots, self._elsewhere])
        return {name: _bundle(_joined([own or usual, our_ca.encode()])) for name, own in self._own.items()}


def _joined(bundles: Iterable[bytes]) -> bytes:
    return b"\n".join(dict.fromkeys(filter(None, bundles)))


def _bundle(content: bytes) -> str:
    path = make_private(authority_folder()) / f"bundle-{hashlib.sha256(content).hexdigest()[:16]}.pem"
    if not path.exists():
        replace_file(path, content)
    return str(path)


def _system_roots() -> bytes:
    if roots := _read(ssl.get_default_verify_paths().openssl_cafile):
        return roots
    import certifi  # slow to import, and most systems have their own

    return _read(certifi.where())


def _pip_certificates(environment: Mapping[str, str]) -> Iterator[str]:
    yield environment.get("PIP_CERT", "")
    for name in (*_PIP_CONFIGS, environment.get("PIP_CONFIG_FILE", "")):
        yield from map(os.fsdecode, _PIP_CERT.findall(_read(name)))


def _read(name: str) -> bytes:
    """A file, or the certificates in a folder that OpenSSL has hashed."""
    path = Path(name).expanduser()
    try:
        if name and path.is_dir():
            return _joined(_read(str(it)) for it in sorted(path.glob("????????.[0-9]")))
        return path.read_bytes()
    except OSError:
        return b""  # the tool that reads this variable would not find it either
