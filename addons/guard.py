"""Keeps the proxy to its job: only this machine may use it, and only providers are decrypted."""

import logging
from ipaddress import ip_address

from mitmproxy import connection, ctx, tls
from mitmproxy.proxy.mode_specs import LocalMode, ReverseMode

from addons.options import Options
from classifier.tables import matches_host, provider_at

_IDLE_SECONDS = 24 * 3600  # mitmproxy's ten minutes would cut off a model that thinks in silence
_MAX_TUNNELLED = 100


class Guard:
    name = "cacheprof_guard"

    def __init__(self, options: Options) -> None:
        self._options = options
        self.tunnelled: set[str] = set()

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
        if not any(provider_at(host) or matches_host(host, self._options.hosts) for host in hosts):
            data.ignore_connection = True
            if len(self.tunnelled) < _MAX_TUNNELLED:
                self.tunnelled.update(hosts[:1])


def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
