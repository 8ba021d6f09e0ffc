"""The launcher's side: starts the proxy if need be, and asks it questions."""

import base64
import fcntl
import json
import os
import socket
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ledger.errors import UserError
from ledger.storage.paths import locked, replace_file
from scripts.proxy.processes import BACKLOG, CONTROL_METHOD, Inheritance, write_log
from scripts.proxy.settings import ProxyFolder, ProxySettings, password

_PATIENCE_SECONDS = 30
_ATTEMPTS = 5  # a proxy may be stopping, or making way, just as we ask
_PAUSE_SECONDS = 0.1


class Welcome(NamedTuple):
    """What an agent's environment needs from the proxy."""

    port: int
    authority: str  # our CA's certificate
    provider_hosts: list[str]  # patterns, like the next
    own_hosts: list[str]  # from the config and --host
    config_error: str | None  # the last good config is then in force
    web_url: str | None


class Farewell(NamedTuple):
    tunnelled: list[str]
    want_certificates: list[str]
    log: list[str]  # what the proxy has logged since the run began


class ControlLine:
    """A connection to whichever server is answering on a port."""

    def __init__(self, port: int, patience: float = _PATIENCE_SECONDS) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port), patience)
        self._answers = self._socket.makefile("rb")
        login = base64.b64encode(f":{password()}".encode()).decode()
        head = f"{CONTROL_METHOD} http://cacheprof/ HTTP/1.1\r\nProxy-Authorization: Basic {login}\r\n\r\n"
        self._socket.sendall(head.encode())

    def ask(self, **question: object) -> dict[str, Any]:
        self.tell(**question)
        return self.listen()

    def tell(self, **question: object) -> None:
        self._socket.sendall(json.dumps(question).encode() + b"\n")

    def listen(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._answers.readline()))
        except ValueError:
            raise ConnectionError("it closed the connection") from None

    def wait_without_limit(self) -> None:
        self._socket.settimeout(None)

    def close(self) -> None:
        self._answers.close()
        self._socket.close()


class ProxyClient:
    def __init__(self, settings: ProxySettings, environment: Mapping[str, str]) -> None:
        """`environment` is the user's own, which a proxy that we start runs in."""
        self.folder = settings.folder()
        self._settings, self._environment = settings, environment
        self._log_start = _log_size(self.folder)
        self._line: ControlLine | None = None
        self._run_id: str | None = None
        self._is_finishing = False
        self._last_answers: list[dict[str, Any]] = []
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def begin(self, run_id: str | None = None) -> Welcome:
        self._run_id = run_id
        answer = self._connect()
        if problem := answer.get("error"):
            raise UserError(problem)
        return Welcome(self.folder.port, **{name: answer[name] for name in Welcome._fields[1:]})

    def keep_alive(self) -> None:
        """Brings the proxy back even if its supervisor and its server are killed together."""
        self._watcher.start()

    def finish(self) -> Farewell:
        """Returns when the run's calls are on disk."""
        self._is_finishing = True
        with suppress(OSError):
            assert self._line
            self._line.tell(do="finish", run_id=self._run_id)
        self._watcher.join(_PATIENCE_SECONDS)
        return Farewell(
            tunnelled=sorted({host for it in self._last_answers for host in it.get("tunnelled", [])}),
            want_certificates=sorted({host for it in self._last_answers for host in it.get("want_certificates", [])}),
            log=read_log(self.folder, self._log_start),
        )

    def _watch(self) -> None:
        """The line is silent until it breaks, or until `finish` asks."""
        while True:
            assert self._line
            with suppress(OSError):
                self._line.wait_without_limit()
                self._last_answers.append(self._line.listen())
                if not self._last_answers[-1].get("is_replaced") and self._is_finishing:
                    return
            time.sleep(_PAUSE_SECONDS)
            with suppress(OSError, UserError):
                self._connect(is_restart=True)
                if self._is_finishing:
                    self._last_answers.append(self._line.ask(do="finish", run_id=self._run_id))
            if self._is_finishing:
                return

    def _connect(self, is_restart: bool = False) -> dict[str, Any]:
        reason: object = "it kept making way for another"
        for _ in range(_ATTEMPTS):
            if self._start_if_absent() and is_restart:
                write_log(self.folder, "cacheprof's proxy was killed and restarted. Calls in flight were cut.")
            try:
                line = ControlLine(self.folder.port)
                answer = line.ask(do="begin", run_id=self._run_id)
            except TimeoutError:
                raise UserError(f"The proxy did not answer. See {self.folder.log}.") from None
            except OSError as error:
                reason = error
                time.sleep(_PAUSE_SECONDS)
                continue
            if not answer.get("is_replaced"):
                self._line = line
                return answer
        raise UserError(f"The proxy did not start: {reason}. See {self.folder.log}.")

    def _start_if_absent(self) -> bool:
        with locked(self.folder.start_lock):
            lock = take_life_lock(self.folder)
            if lock is None:
                os.utime(self.folder.port_file)
                return False
            inheritance = Inheritance(self._settings, self.folder, _listen(self.folder), lock)
            try:
                _, line = inheritance.start("scripts.proxy.supervisor", self._environment)
                line.close()
            finally:
                inheritance.close()
            return True


def take_life_lock(folder: ProxyFolder) -> int | None:
    """None if a proxy is running."""
    lock = os.open(folder.life_lock, os.O_RDONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    return lock


def _listen(folder: ProxyFolder) -> socket.socket:
    """On the port that it had before, unless another program has taken that."""
    try:
        listener = socket.create_server(("127.0.0.1", folder.port), backlog=BACKLOG)
    except OSError:
        listener = socket.create_server(("127.0.0.1", 0), backlog=BACKLOG)
    replace_file(folder.port_file, str(listener.getsockname()[1]).encode())
    return listener


def _log_size(folder: ProxyFolder) -> int:
    return folder.log.stat().st_size if folder.log.exists() else 0


def read_log(folder: ProxyFolder, start: int = 0) -> list[str]:
    with suppress(OSError):
        return folder.log.read_bytes()[start:].decode(errors="replace").splitlines()
    return []
