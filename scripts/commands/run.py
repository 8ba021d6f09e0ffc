import secrets
import shutil
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import click

from ledger.errors import UserError
from ledger.storage.paths import data_folder, make_private
from scripts.launch import environment
from scripts.launch.child import project_and_branch, run_child
from scripts.launch.proxy import Proxy
from scripts.options import config_option, ledger_option


@click.command(context_settings={"allow_interspersed_args": False})
@ledger_option
@config_option
@click.option("--tag", default="", help="Record this tag on every row.")
@click.option("--host", "hosts", multiple=True, help="Decrypt this host too, such as a gateway.")
@click.option("--web", is_flag=True, help="Watch the calls in mitmweb.")
@click.option(
    "--ttl", type=click.Choice(["off", "1h", "5m", "auto"]), default="off", help="Rewrite Claude's cache TTL."
)
@click.option("--keep-warm", is_flag=True, help="Ping an idle conversation before its cache expires.")
@click.option("--payloads", type=click.IntRange(0), default=0, metavar="N", help="Keep the text of the last N prompts.")
@click.option("--otel", is_flag=True, help="Send an OpenTelemetry span for each call.")
@click.argument("agent", nargs=-1, required=True, type=click.UNPROCESSED)
def command(
    ledger: Path,
    config: str | None,
    tag: str,
    hosts: tuple[str, ...],
    web: bool,
    ttl: str,
    keep_warm: bool,
    payloads: int,
    otel: bool,
    agent: tuple[str, ...],
) -> None:
    """Run an agent through the profiler: cacheprof run -- claude"""
    if not shutil.which(agent[0]):
        raise UserError(f"Cannot run {agent[0]}: no such command.")
    run_id, authority = secrets.token_hex(8), make_private(data_folder() / "ca")
    project, branch = project_and_branch()
    options = {
        "confdir": str(authority),
        "cacheprof_ledger": str(ledger),
        "cacheprof_config": config or "",
        "cacheprof_hosts": [*hosts, *(urlsplit(url).hostname for url in environment.gateways())],
        "cacheprof_project": project,
        "cacheprof_git_branch": branch,
        "cacheprof_tag": tag,
        "cacheprof_run_id": run_id,
        "cacheprof_ttl": ttl,
        "cacheprof_keepwarm": keep_warm,
        "cacheprof_payloads": payloads,
        "cacheprof_otel": otel,
    }
    with tempfile.TemporaryDirectory(prefix="cacheprof-") as scratch:
        folder = Path(scratch)
        with Proxy(options | environment.upstream_options() | environment.upstream_trust(folder), web=web) as proxy:
            if proxy.web_url:
                click.echo(f"cacheprof: mitmweb is at {proxy.web_url}", err=True)
            our_ca = authority / "mitmproxy-ca-cert.pem"
            status = run_child(agent, environment.child_environment(proxy.port, our_ca, folder, proxy.decrypted))

    from scripts.launch.summary import print_summary  # not before the agent has started: it imports DuckDB

    print_summary(ledger, run_id, proxy)
    sys.exit(status)
