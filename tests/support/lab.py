"""The whole pipeline in one process, with a simulated provider and a clock that only the test moves."""

import json
import uuid
from contextlib import closing

from click.testing import CliRunner

from classifier.compression import zstd
from classifier.sockets import Sockets
from classifier.values import Exchange, Labels
from ledger.config import DEFAULTS
from ledger.ledger import Ledger
from ledger.recording.recorder import Recorder
from ledger.storage import state
from scripts.cli import main
from scripts.simulator.agent import Agent
from scripts.simulator.provider import CLOCK_HEADER, Provider

START = 1_798_880_400.0  # 2027-01-02 09:00 UTC, a Saturday


class Lab:
    def __init__(self, ledger):
        self.ledger, self.provider, self.now, self.rows = ledger, Provider(), START, []
        self.host, self.reply_seconds, self.first_byte_seconds = "api.anthropic.com", 1, 0.5
        self.recorder, self._sockets = Recorder(ledger, DEFAULTS, Labels()), Sockets()

    def restart(self, config=DEFAULTS, payloads=0, **labels):
        self.recorder.close()
        self.recorder = Recorder(self.ledger, config, Labels(**labels), payloads)

    def agent(self, **options):
        return Agent(self, **options)

    def warm_agent(self, **options):
        agent = self.agent(**options)
        agent.ask("Fix the cart.")
        agent.use("Read", 4000)
        agent.use("Bash", 4000)
        return agent

    def send(self, path, headers, body):
        response = self.provider.respond(path, headers | {CLOCK_HEADER: str(self.now)}, json.dumps(body).encode())
        reply = b"".join(response.chunks)
        self.record(path, body, reply, headers, status=response.status, response_headers=response.headers)
        return reply

    def wait(self, seconds):
        self.now += seconds

    def record(self, path, request, reply=b"", headers=None, **fields):
        """Records an exchange as given, and returns its row."""
        defaults = {
            "flow_id": str(uuid.uuid4()),
            "host": self.host,
            "status": 200,
            "started_at": self.now,
            "first_byte_at": self.now + self.first_byte_seconds,
            "ended_at": self.now + self.reply_seconds,
        }
        exchange = Exchange(
            path=path,
            request_headers=headers or {},
            request_body=as_bytes(request),
            response_body=as_bytes(reply),
            **defaults | fields,
        )
        row = self.recorder.record(exchange)
        assert not self.recorder.faults.counts
        if row:
            self.rows.append(row)
        return row

    def record_event(self, event):
        """Of a WebSocket. Returns the rows of the turns that it ends."""
        return [self.recorder.record(turn) for turn in self._sockets.receive(event)]

    @property
    def last(self):
        return self.rows[-1]

    @property
    def wasted(self):
        return sum(row.wasted_usd or 0 for row in self.rows)

    def cli(self, *arguments, **options):
        self.recorder.save()
        return cli(*arguments, "--ledger", self.ledger, **options)

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--json", **options).stdout)


def as_bytes(value):
    return value if isinstance(value, bytes) else json.dumps(value).encode()


def cli(*arguments, status=0, **options):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result


def query(ledger, sql):
    with Ledger(ledger).calls() as calls:
        return calls.db.sql(sql).fetchall()


def everything_stored(ledger):
    """The text of every file beside a ledger, and of what is compressed inside them."""
    files = [path.read_bytes() for path in ledger.parent.rglob("*") if path.is_file()]
    tables = [query(ledger, f"FROM {name}") for (name,) in query(ledger, "SELECT table_name FROM duckdb_tables()")]
    with closing(state.connect(ledger)) as db:
        ends = [zstd.decompress(value) for (value,) in db.execute("SELECT value FROM conversation_ends")]
    assert ends
    return repr([files, tables, ends])


def squeezed(text):
    """Output without its line breaks and padding."""
    return " ".join(text.split())
