import secrets
import shlex
import shutil
import tempfile
from pathlib import Path

import click

from ledger.ledger import Ledger
from ledger.queries import misses, profile
from ledger.queries.report import report
from ledger.storage.paths import data_folder, ledger_path
from scripts.commands.misses import render_findings
from scripts.commands.profile import share_table
from scripts.options import json_option
from scripts.output.data import fields_of, print_json
from scripts.output.report import render
from scripts.output.terminal import show, text
from scripts.simulator.provider import Provider
from scripts.simulator.story import afternoon, simulated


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
    show(text("Playing an agent's afternoon through the proxy to a simulated provider…", "dim"), "", stderr=True)
    with tempfile.TemporaryDirectory(prefix="cacheprof-") as folder:
        options = {"cacheprof_tag": "demo", "cacheprof_run_id": run_id, "cacheprof_payloads": 50}
        with simulated(Path(folder), ledger, Provider(), **options) as line:
            afternoon(line)
    with Ledger(ledger).calls() as everything:
        calls = everything.where(f"run_id = '{run_id}'")
        summary, findings = report(calls), misses.findings(calls, limit=5)
        by_tool = profile.shares(calls, "tool")[:5]
    if as_json:
        print_json(fields_of(summary) | {"findings": findings, "ledger": ledger})
        return
    show(*render(summary), "", *render_findings(findings), share_table(by_tool, "tool", summary.cost_usd or 1), "")
    click.echo(f"To explore it:\n  export CACHEPROF_LEDGER={shlex.quote(str(ledger))}")
    click.echo("  cacheprof advise    # or: ui, profile, turns, why ID, whatif")
