"""The variables that send one child through our proxy, on top of the network set-up that the user has."""

import os
import re
import ssl
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ledger.errors import UserError

_BASE_URL = re.compile(
    r"(ANTHROPIC|OPENAI|OPENROUTER|GEMINI|GOOGLE|AZURE|DEEPSEEK|XAI)_\w*(BASE_URL|API_BASE|ENDPOINT|HOST)"
    r"|AWS_ENDPOINT_URL_BEDROCK_RUNTIME|CODE_ASSIST_ENDPOINT"
)
_BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE")  # replace the system's
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_EXTRAS = ("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE")  # add to it


def variable(name: str) -> str:
    """Proxy variables come in both cases, and most tools prefer the lower."""
    return os.environ.get(name.lower()) or os.environ.get(name, "")


def gateways() -> list[str]:
    """The base URLs that the environment names."""
    urls = (value for name, value in os.environ.items() if _BASE_URL.fullmatch(name))
    return [url for url in urls if re.match(r"https?://[\w\[]", url)]


def upstream_options() -> dict[str, object]:
    """Chains the proxy that the user already has."""
    address = variable("HTTPS_PROXY") or variable("ALL_PROXY")
    if not address:
        return {}
    url = urlsplit(address if "://" in address else f"http://{address}")
    if url.scheme not in ("http", "https"):
        raise UserError(f"Your proxy is a {url.scheme} proxy, and only an HTTP one can be chained.")
    options: dict[str, object] = {"mode": [f"upstream:{url.scheme}://{url.netloc.rpartition('@')[2]}"]}
    if url.username:
        options["upstream_auth"] = f"{unquote(url.username)}:{unquote(url.password or '')}"
    return options | {"connection_strategy": "lazy"}


def upstream_trust(folder: Path) -> dict[str, str]:
    """The proxy trusts whatever any of the user's tools would have."""
    path = folder / "upstream.pem"
    path.write_bytes(b"\n".join({_system_roots(), *map(_certificates_in, (*_BUNDLES, *_EXTRAS))}))
    directory = ssl.get_default_verify_paths().capath
    return {"ssl_verify_upstream_trusted_ca": str(path)} | (
        {"ssl_verify_upstream_trusted_confdir": directory} if directory else {}
    )


def child_environment(port: int, our_ca: Path, folder: Path, decrypted: list[str]) -> dict[str, str]:
    """`decrypted` are the host patterns that must reach us even if NO_PROXY names them."""
    environment, ours, roots = dict(os.environ), our_ca.read_bytes(), _system_roots()
    for name in (*_BUNDLES, *_EXTRAS):
        bundle = folder / f"{name}.pem"
        bundle.write_bytes((_certificates_in(name) or roots) + b"\n" + ours)
        environment[name] = str(bundle)
    changes = {"HTTPS_PROXY": f"http://127.0.0.1:{port}"}
    if not variable("HTTP_PROXY") or any(url.startswith("http:") for url in gateways()):
        changes["HTTP_PROXY"] = changes["HTTPS_PROXY"]
    # The agent's own dev servers and tests stay off the proxy.
    exceptions = dict.fromkeys([*re.findall(r"[^,\s]+", variable("NO_PROXY")), *_LOOPBACK])
    changes["NO_PROXY"] = ",".join(entry for entry in exceptions if not _hides(entry, decrypted))
    for name, value in changes.items():
        environment[name] = environment[name.lower()] = value
    return environment


def _hides(entry: str, hosts: list[str]) -> bool:
    suffix = re.sub(r"^\*?\.|:\d+$", "", entry.lower())
    if entry in _LOOPBACK:  # some clients take any one of these for all of them
        return any(host in _LOOPBACK for host in hosts)
    return entry == "*" or any(host == suffix or host.endswith(f".{suffix}") for host in hosts)


def _system_roots() -> bytes:
    if cafile := ssl.get_default_verify_paths().cafile:
        return Path(cafile).read_bytes()
    import certifi  # slow to import, and most systems have their own

    return Path(certifi.where()).read_bytes()


def _certificates_in(name: str) -> bytes:
    path = Path(os.environ.get(name, ""))
    return path.read_bytes() if path.is_file() else b""
