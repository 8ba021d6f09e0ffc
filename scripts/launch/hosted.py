"""The proxy process that `Proxy` starts. It ends when its launcher does, however that ends."""

import asyncio
import gc
import json
import logging
import socket
import sys
from contextlib import suppress
from typing import Any

from mitmproxy import ctx, exceptions, options
from mitmproxy.addons.script import load_script
from mitmproxy.master import Master

from classifier.tables import providers
from scripts.launch.route import Route


class Control:
    def __init__(self, line: socket.socket) -> None:
        self._line = line

    def running(self) -> None:
        gc.freeze()
        gc.enable()
        asyncio.get_running_loop().add_reader(self._line, self._launcher_left)
        port = ctx.master.addons.get("proxyserver").listen_addrs()[0][1]
        hosts = [
            *ctx.master.addons.get("cacheprof_options").hosts,
            *(host for it in providers() for host in it.hosts),
        ]
        self._tell(port=port, web_url=getattr(ctx.master, "web_url", None), decrypted=hosts)

    def done(self) -> None:
        self._tell(tunnelled=sorted(ctx.master.addons.get("cacheprof_guard").tunnelled))

    def _launcher_left(self) -> None:
        asyncio.get_running_loop().remove_reader(self._line)
        ctx.master.shutdown()

    def _tell(self, **facts: Any) -> None:
        with suppress(OSError):
            self._line.sendall(json.dumps(facts).encode() + b"\n")


def _master(web: bool, confdir: str) -> Master:
    settings = options.Options(listen_host="127.0.0.1", listen_port=0, confdir=confdir)
    if not web:
        from mitmproxy.tools.dump import DumpMaster

        return DumpMaster(settings, with_termlog=False, with_dumper=False)
    from mitmproxy.tools.web.master import WebMaster

    master = WebMaster(settings, with_termlog=False)
    with socket.create_server(("127.0.0.1", 0)) as free:
        settings.update(web_port=free.getsockname()[1])
    return master


async def _serve(line: socket.socket) -> None:
    launch = json.loads(line.makefile().readline())
    master = _master(launch["web"], launch["options"]["confdir"])
    try:
        # In the place that `-s` would give them, ahead of the addon that saves flows, but never reloaded.
        ours = map(load_script, launch["scripts"])
        master.addons.get("scriptloader").addons.extend(map(master.addons.register, ours))
        master.addons.add(Route(), Control(line))
        master.options.update(**{"cacheprof_config": ""} | launch["options"])  # so that the default is read
    except exceptions.OptionsError as error:
        sys.exit(str(error))
    await master.run()


def main() -> None:
    # The launcher shows this log afterwards. mitmproxy's own warnings are about other programs' connections.
    logging.basicConfig(level=logging.ERROR, format="%(message)s")
    logging.getLogger("ledger").setLevel(logging.WARNING)
    asyncio.run(_serve(socket.socket(fileno=sys.stdin.fileno())))
