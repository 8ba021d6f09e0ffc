"""The process that answers on the proxy's socket: mitmproxy with our addons, behind the gate."""

import asyncio
import gc
import logging
import os
import signal
import socket
import ssl
import sys

from mitmproxy import options
from mitmproxy.addons.script import load_script
from mitmproxy.certs import CertStore
from mitmproxy.master import Master

from ledger.recording.faults import describe
from ledger.storage.paths import locked
from scripts.proxy.inspector import Inspector
from scripts.proxy.life import Life
from scripts.proxy.processes import Inheritance
from scripts.proxy.routes import Upstream
from scripts.proxy.settings import PROFILER, ProxySettings, authority_folder

_KEY_BITS = 2048
_OUR_LOGGERS = ("addons", "ledger", "cacheprof")


def _create_authority() -> None:
    """Under a lock, since proxies that start together must agree on one CA."""
    with locked(authority_folder() / "create.lock"):
        if not (authority_folder() / f"{options.CONF_BASENAME}-dhparam.pem").exists():  # the last file to be written
            CertStore.create_store(authority_folder(), options.CONF_BASENAME, _KEY_BITS)


def _master(web: bool) -> Master:
    settings = options.Options(server=False, listen_host="127.0.0.1", confdir=str(authority_folder()))
    if not web:
        from mitmproxy.tools.dump import DumpMaster

        return DumpMaster(settings, with_termlog=False, with_dumper=False)
    from mitmproxy.tools.web.master import WebMaster

    master = WebMaster(settings, with_termlog=False)
    with socket.create_server(("127.0.0.1", 0)) as free:
        settings.update(web_port=free.getsockname()[1])
    return master


def _options(settings: ProxySettings) -> dict[str, object]:
    recording, upstream = settings.recording, settings.routes.https_proxy or settings.routes.http_proxy
    return {
        "mode": [f"upstream:{Upstream.parse(upstream).url}" if upstream else "regular"],  # for keep-warm's pings
        "ssl_verify_upstream_trusted_ca": settings.trusted_cas,
        "ssl_verify_upstream_trusted_confdir": ssl.get_default_verify_paths().capath,
        "cacheprof_ledger": recording.ledger,
        "cacheprof_config": os.devnull,  # `Life` loads the user's, whose mistakes must not stop a restart
        "cacheprof_hosts": [*recording.hosts, *settings.gateways],
        "cacheprof_ttl": recording.ttl,
        "cacheprof_keepwarm": recording.keep_warm,
        "cacheprof_payloads": recording.payloads,
        "cacheprof_otel": recording.otel,
    }


def _without_traffic(record: logging.LogRecord) -> bool:
    """The log lasts, and mitmproxy's own errors can quote a URL or a body."""
    if record.name.startswith(_OUR_LOGGERS):
        return True
    error = record.exc_info and record.exc_info[1]
    place = describe(error) if error and error.__traceback__ else f"{record.filename}:{record.lineno}"
    record.msg, record.args, record.exc_info = f"cacheprof's proxy had an error: {place}", (), None
    return True


async def _serve(inherited: Inheritance) -> None:
    for name in _OUR_LOGGERS:  # mitmproxy's warnings are about other programs' connections
        logging.getLogger(name).setLevel(logging.WARNING)
    logging.getLogger().handlers[0].addFilter(_without_traffic)
    _create_authority()
    master = _master(inherited.settings.recording.web)
    # In the place that `-s` would give it, ahead of the addon that saves flows, but never reloaded.
    master.addons.get("scriptloader").addons.append(master.addons.register(load_script(str(PROFILER))))
    master.options.update(**_options(inherited.settings))
    if inherited.settings.recording.simulate:
        from scripts.simulator.answering import Answering

        master.addons.add(Answering())
    inspector = Inspector(inherited.settings, inherited.listener.getsockname()[1])
    master.addons.add(inspector, Life(inherited, inspector))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, master.shutdown)
    gc.freeze()  # what was imported lives for good, and need not be searched for garbage
    await master.run()


if __name__ == "__main__":
    asyncio.run(_serve(Inheritance.receive(sys.argv[1:])))
