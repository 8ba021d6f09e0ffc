import os
import shutil
from pathlib import Path

import click

from classifier.vocabulary import TTL_CHOICES
from classifier.wording import safe
from ledger.errors import UserError
from ledger.hosts import host_of
from ledger.storage.paths import chosen_config, data_folder
from scripts.launch.agents import agent_in
from scripts.launch.child import exit_as, path_without_wrappers, run_child
from scripts.launch.environment import users_own
from scripts.launch.launch import CannotRecord, Launch, new_run
from scripts.options import config_option, ledger_option
from scripts.proxy.settings import Recording


def _hosts(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    try:
        return tuple(sorted(set(map(host_of, given))))
    except ValueError as error:
        raise click.BadParameter(f"each {error}.") from None


@click.command(context_settings={"allow_interspersed_args": False})
@ledger_option
@config_option
@click.option("--tag", default="", help="Record this tag on every row.")
@click.option("--host", "hosts", multiple=True, callback=_hosts, help="Decrypt this host too, such as a gateway.")
@click.option("--web", is_flag=True, help="Watch the calls in mitmweb.")
@click.option("--ttl", type=click.Choice(TTL_CHOICES), default="off", help="Rewrite Claude's cache TTL.")
@click.option("--keep-warm", is_flag=True, help="Ping an idle conversation before its cache expires.")
@click.option("--payloads", type=click.IntRange(0), default=0, metavar="N", help="Keep the text of the last N prompts.")
@click.option("--otel", is_flag=True, help="Send an OpenTelemetry span for each call.")
@click.option("--simulate", is_flag=True, help="Answer from a simulated provider: no key, no bill.")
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
    simulate: bool,
    agent: tuple[str, ...],
) -> None:
    """Run an agent through the profiler: cacheprof run -- claude"""
    if simulate and ledger == (data_folder() / "ledger.duckdb").resolve():
        raise click.UsageError("--simulate needs a --ledger of its own, to keep made-up calls out of your history.")
    program = shutil.which(agent[0], path=path_without_wrappers())
    if not program:
        reason = "it is not executable" if os.sep in agent[0] and Path(agent[0]).exists() else "no such command"
        raise UserError(f"Cannot run {agent[0]}: {reason}.")
    is_wrapped = shutil.which(agent[0]) != program  # by `cacheprof on`
    command_line, known_agent = [program if is_wrapped else agent[0], *agent[1:]], agent_in(agent)
    config_file = chosen_config(config)
    recording = Recording(
        str(ledger), str(config_file) if config_file else None, hosts, web, ttl, keep_warm, payloads, otel, simulate
    )
    try:
        launch = Launch(recording, known_agent, command_line)
        run = new_run(os.getpid(), tag)
        environment = launch.environment(run.id)
        launch.outrank_settings()
    except (CannotRecord, OSError) as error:  # such as a full disk
        if simulate:
            raise UserError(f"Cannot simulate, so {agent[0]} was not started: {error}") from error
        click.echo(safe(f"cacheprof: not recording: {error}"), err=True)
        exit_as(run_child(command_line, users_own(os.environ)))
    launch.bypass_daemon()
    for note in launch.notes:
        click.echo(safe(f"cacheprof: {note}"), err=True)
    if launch.welcome.web_url:
        click.echo(f"cacheprof: mitmweb is at {launch.welcome.web_url}", err=True)
    launch.proxy.keep_alive()
    status = run_child(launch.command, environment)
    farewell = launch.proxy.finish()

    from scripts.launch.summary import print_summary  # not before the agent has started: it imports DuckDB

    print_summary(ledger, run.id, known_agent, farewell)
    exit_as(status)
