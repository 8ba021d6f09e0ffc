"""Reads captures and HAR files, through the pipeline that live traffic takes."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, BinaryIO, cast

from classifier.sockets import Sockets
from classifier.values import Exchange, Labels
from ledger.config import load_config
from ledger.errors import UserError
from ledger.recording.recorder import Recorder
from ledger.transfer import har
from ledger.transfer.formats import DAMAGED, open_source
from scripts.importing.ordering import Message, in_order
from scripts.importing.values import ImportRequest, Outcome

_CALLS_BETWEEN_SAVES = 1000

type _Reader = Callable[[IO[bytes], Callable[[int], None]], Iterator[Message]]


def import_traffic(captures: list[Path], hars: list[Path], request: ImportRequest) -> list[Outcome]:
    files = [*(_TrafficFile(it, _capture) for it in captures), *(_TrafficFile(it, har.read) for it in hars)]
    recorder, sockets = Recorder(request.ledger, load_config(request.config), Labels(tag=request.tag)), Sockets()
    for number, (index, message) in enumerate(in_order([file.read for file in files]), 1):
        for exchange in [message] if isinstance(message, Exchange) else sockets.receive(message):
            if recorder.record(exchange):
                files[index].calls += 1
        if number % _CALLS_BETWEEN_SAVES == 0:
            recorder.save()
    recorder.close()
    if recorder.inbox.held:
        raise UserError(f"Could not write to the inbox of {request.ledger}.")
    return [file.outcome for file in files]


class _TrafficFile:
    def __init__(self, path: Path, messages: _Reader) -> None:
        self._path, self._messages = path, messages
        self._bad: list[int] = []
        self._error: str | None = None
        self.calls = 0

    def read(self) -> Iterator[Message]:
        self._bad = []
        try:
            with open_source(self._path) as file:
                yield from self._messages(file, self._bad.append)
        except DAMAGED as problem:
            self._error = str(problem)

    @property
    def outcome(self) -> Outcome:
        return Outcome(self._path, self.calls, tuple(self._bad), self._error)


def _capture(file: IO[bytes], _: Callable[[int], None]) -> Iterator[Message]:
    from mitmproxy import exceptions, http, io  # slow to import, and a HAR file does not need it

    from addons.flows import messages_of

    try:
        for flow in io.FlowReader(cast(BinaryIO, file)).stream():
            if isinstance(flow, http.HTTPFlow):
                yield from messages_of(flow)
    except (exceptions.FlowReadException, ValueError, TypeError, KeyError, AssertionError) as error:
        raise UserError("the capture is cut short or corrupt; the flows before that point were read") from error
