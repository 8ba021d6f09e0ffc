"""An addon that lets a script skip time. Load it before the profiler.

It moves every flow's timestamps, and tells the simulated provider what time it is. It prints the proxy's
port, and ends the proxy when standard input closes.
"""

import asyncio
import sys
import time

from mitmproxy import ctx, http

from scripts.simulator.provider import CLOCK_HEADER

WAIT_PATH = "/simulator/wait"
_STEP_SECONDS = 2.0


class Clock:
    def __init__(self) -> None:
        self._offset = 0.0

    def now(self) -> float:
        return time.time() + self._offset

    def running(self) -> None:
        ctx.master.addons.get("cacheprof_keepwarm").clock = self.now
        print(ctx.master.addons.get("proxyserver").listen_addrs()[0][1], flush=True)
        asyncio.get_running_loop().add_reader(sys.stdin, self._script_ended)

    def _script_ended(self) -> None:
        asyncio.get_running_loop().remove_reader(sys.stdin)
        ctx.master.shutdown()

    async def request(self, flow: http.HTTPFlow) -> None:
        if flow.request.path.startswith(WAIT_PATH):
            await self._skip(float(flow.request.query["seconds"]))
            flow.response = http.Response.make(204)
        else:
            flow.request.timestamp_start = flow.request.timestamp_end = self.now()
            flow.request.headers[CLOCK_HEADER] = str(flow.request.timestamp_start)

    def response(self, flow: http.HTTPFlow) -> None:
        if flow.response:
            flow.response.timestamp_start += self._offset
            flow.response.timestamp_end = self.now()

    async def _skip(self, seconds: float) -> None:
        keep_warm = ctx.master.addons.get("cacheprof_keepwarm")
        while seconds:
            while keep_warm.busy:
                await asyncio.sleep(0.002)
            step = min(seconds, _STEP_SECONDS)
            self._offset, seconds = self._offset + step, seconds - step
            keep_warm.ping_due()
        while keep_warm.busy:
            await asyncio.sleep(0.002)


addons = [Clock()]
