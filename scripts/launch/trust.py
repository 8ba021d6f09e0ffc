"""CA bundles. Each is named by its content and never deleted, since a process may hold its name for good."""

import hashlib
import ssl
from collections.abc import Iterable, Mapping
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


class Trust:
    """What the user's tools trust, by the variable that tells each."""

    def __init__(self, *environments: Mapping[str, str]) -> None:
        self._own = {name: _joined(_read(it.get(name, "")) for it in environments) for name in CA_VARIABLES}
        self._roots = self._own["SSL_CERT_FILE"] or _system_roots()

    def for_proxy(self) -> str:
        """It trusts whatever any of them would have."""
        return _bundle(_joined([_system_roots(), *self._own.values()]))

    def for_agent(self, our_ca: str) -> dict[str, str]:
        return {name: _bundle(_joined([own or self._roots, our_ca.encode()])) for name, own in self._own.items()}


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


def _read(name: str) -> bytes:
    try:
        return Path(name).expanduser().read_bytes()
    except OSError:
        return b""  # the tool that reads this variable would not find it either
