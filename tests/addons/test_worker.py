import os
import pickle
import sys
import threading

from addons.worker import arrivals, pipe
from addons.worker.messages import Flush, Settings
from classifier.sockets import Frame
from classifier.values import Exchange
from ledger.config import DEFAULTS
from tests.support.lab import START, as_bytes
from tests.support.wire import MESSAGES, ask, counts_of, message


def hand_over(ledger, calls):
    rows = []
    line = pipe.WorkerPipe(Settings(ledger=ledger, config=DEFAULTS), rows.append, {})
    bodies = {"request_body": as_bytes(ask()), "response_body": as_bytes(message()), "status": 200}
    for number in range(calls):
        line.send(Exchange(flow_id=str(number), host="h", path=MESSAGES, started_at=START, ended_at=START, **bodies))
    line.close()
    return rows


def test_a_worker_that_cannot_start_is_tried_once_a_call_and_the_loss_is_counted(ledger, monkeypatch, caplog):
    monkeypatch.setattr(sys, "executable", "/no/such/python")
    assert hand_over(ledger, 3) == []
    assert "could not hand a call to its worker 3 times" in caplog.text


def test_past_the_backlog_limit_a_call_keeps_its_usage(ledger, monkeypatch):
    monkeypatch.setattr(pipe.WorkerPipe, "backlog", pipe.MAX_BACKLOG_BYTES + 1)
    [row] = hand_over(ledger, 1)
    assert (row.unread, counts_of(row)) == ("the analysis fell behind", (10, 0, 0, 5))


def test_a_lone_message_comes_at_once_and_those_behind_it_wait_for_a_flush_or_the_end():
    frames = [Frame("f", True, number, b"x") for number in range(3)]
    reading, writing = os.pipe()
    with arrivals.open_input(reading) as source, os.fdopen(writing, "wb", buffering=0) as sink:
        messages = arrivals.arrivals(source, gather_seconds=3600)
        pickle.dump(frames[0], sink)
        assert next(messages) == frames[0]

        pickle.dump(frames[1], sink)
        second = []
        waiter = threading.Thread(target=lambda: second.append(next(messages)))
        waiter.start()
        waiter.join(0.1)
        assert second == []
        pickle.dump(Flush(0), sink)
        waiter.join()
        assert [*second, next(messages)] == [frames[1], Flush(0)]

        sink.write(pickle.dumps(frames[2]) + pickle.dumps(frames[0])[:-5])
        sink.close()
        assert list(messages) == [frames[2]]
