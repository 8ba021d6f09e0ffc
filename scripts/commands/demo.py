import secrets
import shlex
import shutil
import tempfile
from pathlib import Path

import click

from ledger.findings import misses
from ledger.findings.calls import open_calls
from ledger.storage.paths import data_folder, ledger_path
from scripts.commands import report
from scripts.commands.misses import render_findings
from scripts.formats import print_json
from scripts.options import json_option
from scripts.simulator.provider import Provider
from scripts.simulator.story import afternoon, simulated
from scripts.terminal import show, text


@click.command()
@click.option(
    "--ledger", "given", metavar="PATH", help="Add the calls to this ledger. Default: a fresh one of its own."
)
@json_option
def command(given: str | None, as_json: bool) -> None:
    """Profile a scripted agent, with no key and no network."""
    own_folder = data_folder() / "demo"
    if not given:
        shutil.rmtree(own_folder, ignore_errors=True)
    ledger, run_id = ledger_path(given or own_folder / "ledger.duckdb"), secrets.token_hex(8)
    show(
        text("Playing an agent's afternoon through the proxy to a simulated provider…", "dim"),
        "",
        stderr=True,
    )
    with tempfile.TemporaryDirectory(prefix="cacheprof-") as folder:
        options = {"cacheprof_tag": "demo", "cacheprof_run_id": run_id, "cacheprof_payloads": 50}
        with simulated(Path(folder), ledger, Provider(), **options) as line:
            afternoon(line)
    with open_calls(ledger) as everything:
        calls = everything.where(f"run_id = '{run_id}'")
        summary, findings = report.build(calls), misses.findings(calls, limit=5)
    if as_json:
        print_json(summary | {"findings": findings, "ledger": ledger})
        return
    show(*report.render(summary), "", *render_findings(findings))
    click.echo(f"To explore it:\n  export CACHEPROF_LEDGER={shlex.quote(str(ledger))}")
    click.echo("  cacheprof advise    # or: turns, why ID, whatif, report --html FILE")
