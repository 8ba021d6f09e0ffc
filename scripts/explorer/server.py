"""Serves the explorer on loopback, to whoever has its token. The ledger is open only while a view is read."""

import asyncio
import secrets
import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import duckdb
import msgspec
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application, Finish, RequestHandler

from ledger.errors import UserError
from ledger.ledger import Ledger
from ledger.names import Names
from ledger.queries.policies import Pings
from ledger.storage.version import version_of
from scripts.explorer.document import document
from scripts.explorer.question import Question
from scripts.explorer.views import VIEWS, Scope

_REMEMBERED = 64  # answers, which makes Back immediate


class Explorer:
    def __init__(self, ledger: Path, port: int, pings: Pings) -> None:
        self.ledger, self._pings = Ledger(ledger), pings
        self.sockets = bind_sockets(port, "127.0.0.1")
        self.port: int = self.sockets[0].getsockname()[1]
        self.token = secrets.token_urlsafe(24)
        # Other users can read a browser's command line, so the address given there works only once.
        self.tickets = {secrets.token_urlsafe(24)}
        self._answer = lru_cache(_REMEMBERED)(self._read)
        self._names = lru_cache(_REMEMBERED)(self._look_up)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/?token={self.token}"

    @property
    def single_use_url(self) -> str:
        return f"http://127.0.0.1:{self.port}/open?ticket={next(iter(self.tickets))}"

    async def serve(self) -> None:
        handlers = {"/": _Page, "/open": _Ticket, "/api/version": _Version, "/api/names": _Names}
        routes = [*handlers.items(), (f"/api/({'|'.join(VIEWS)})", _View)]
        # Tornado's own log would repeat the token.
        application = Application(list(routes), explorer=self, log_function=lambda handler: None)
        HTTPServer(application).add_sockets(self.sockets)
        await asyncio.Event().wait()

    def answer(self, view: str, question: Question) -> bytes:
        is_relative = any((question.since, question.until, question.day))  # as `7d` and `today` are
        return self._answer(view, question, version_of(self.ledger.path), _minute() if is_relative else None)

    def names(self, sessions: frozenset[str]) -> bytes:
        return self._names(sessions, _minute())

    def _read(self, view: str, question: Question, version: str, minute: int | None) -> bytes:
        with self.ledger.calls() as calls:
            return msgspec.json.encode(VIEWS[view](Scope(calls, question, self.ledger.path, self._pings)))

    def _look_up(self, sessions: frozenset[str], minute: int) -> bytes:
        return msgspec.json.encode(Names(self.ledger.path, sessions).words)


def _minute() -> int:
    return int(time.time() // 60)


class _Handler(RequestHandler):
    SUPPORTED_METHODS = ("GET",)

    @property
    def explorer(self) -> Explorer:
        explorer: Explorer = self.settings["explorer"]
        return explorer

    def set_default_headers(self) -> None:
        self.set_header("Cache-Control", "no-store")
        self.set_header("Referrer-Policy", "no-referrer")
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("X-Frame-Options", "DENY")

    def prepare(self) -> None:
        if self.request.host_name not in ("127.0.0.1", "localhost"):  # another site's name may point here
            self.refuse(403, "The explorer answers only as 127.0.0.1 or localhost.")
        if not self.is_allowed():
            self.refuse(403, "Open the address that `cacheprof ui` printed. Its token is new at each start.")

    def is_allowed(self) -> bool:
        return secrets.compare_digest(self.get_query_argument("token", "").encode(), self.explorer.token.encode())

    def refuse(self, status: int, reason: str) -> None:
        self.set_status(status)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        raise Finish(reason.encode(errors="replace"))

    async def send_json(self, produce: Callable[[], bytes]) -> None:
        try:
            self.write(await asyncio.to_thread(produce))
        except UserError as error:
            self.refuse(400, str(error))
        except (OSError, duckdb.Error) as error:
            self.refuse(500, str(error))
        self.set_header("Content-Type", "application/json")


class _Page(_Handler):
    def get(self) -> None:
        self.write(document())


class _Ticket(_Handler):
    def is_allowed(self) -> bool:
        return self.get_query_argument("ticket", "") in self.explorer.tickets

    def get(self) -> None:
        self.explorer.tickets.clear()
        self.redirect(f"/?token={self.explorer.token}")


class _Version(_Handler):
    async def get(self) -> None:
        await self.send_json(lambda: msgspec.json.encode(version_of(self.explorer.ledger.path)))


class _Names(_Handler):
    async def get(self) -> None:
        sessions = frozenset(self.get_query_arguments("session", strip=False))
        await self.send_json(lambda: self.explorer.names(sessions))


class _View(_Handler):
    async def get(self, view: str) -> None:
        parameters = {name: self.get_query_argument(name, strip=False) for name in self.request.query_arguments}
        await self.send_json(lambda: self.explorer.answer(view, Question.parse(parameters)))
