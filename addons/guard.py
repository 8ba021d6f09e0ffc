"""Keeps the proxy to its job: only this machine may use it, and only providers are decrypted."""

import logging
from ipaddress import ip_address

from mitmproxy import connection, ctx, tls
from mitmproxy.proxy.mode_specs import LocalMode, ReverseMode

from addons.options import Options
from classifier.sellers import provider_at
from classifier.tables import matches_host

_IDLE_SECONDS = 24 * 3600  # mitmproxy's ten minutes would cut off a model that thinks in silence


class Guard:
    name = "cacheprof_guard"

    def __init__(self, options: Options) -> None:
        self._options = options

    def running(self) -> None:
        if not ctx.options.has_changed("tcp_timeout"):
            ctx.options.update(tcp_timeout=_IDLE_SECONDS)

    def client_connected(self, client: connection.Client) -> None:
        named = ctx.options.listen_host or client.proxy_mode.custom_listen_host
        if not (named or is_loopback(client.peername[0]) or isinstance(client.proxy_mode, LocalMode)):
            client.error = "cacheprof serves only this machine unless listen_host is set."
            self._options.faults.note(
                "refused a client on another machine", "set listen_host to allow it", logging.WARNING
            )

    def tls_clienthello(self, data: tls.ClientHelloData) -> None:
        if ctx.options.allow_hosts or isinstance(data.context.client.proxy_mode, ReverseMode):
            return  # the user has named what to decrypt
        address = data.context.server.address
        hosts = [host for host in (data.client_hello.sni, address and address[0]) if host]
        is_grpc = any(_is_grpc(host, data.client_hello.alpn_protocols) for host in hosts)
        if is_grpc or not any(provider_at(host) or matches_host(host, self._options.hosts) for host in hosts):
            data.ignore_connection = True


def _is_grpc(host: str, protocols: list[bytes]) -> bool:
    """We cannot read gRPC, and its clients trust only roots of their own. They never offer HTTP/1.1."""
    provider = provider_at(host)
    return bool(provider and provider.serves_grpc and protocols and b"http/1.1" not in protocols)


def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
