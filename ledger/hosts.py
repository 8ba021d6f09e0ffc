"""A host name, as people type one."""

from urllib.parse import urlsplit


def host_of(address: str) -> str:
    """People paste a whole URL where a host is asked for."""
    host = urlsplit(address.strip() if "//" in address else f"//{address.strip()}").hostname
    if not host or any(char in host for char in " ,;"):
        raise ValueError("should be one host name")
    return host
