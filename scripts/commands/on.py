import shlex
from collections.abc import Sequence

import click

from ledger.errors import UserError
from scripts.always_on import edits
from scripts.always_on.diagnosis import installed_agents
from scripts.always_on.plan import Plan, describe
from scripts.always_on.status_line import status_line_offer
from scripts.launch.agents import AGENTS, Agent, wrappers_folder
from scripts.launch.daemons import running_daemons
from scripts.options import agents_argument
from scripts.output.terminal import indented, show, text


@click.command()
@agents_argument
@click.option("--yes", "-y", is_flag=True, help="Make the changes without asking.")
@click.option("--status-line/--no-status-line", default=None, help="Add Claude Code's status line. Default: ask.")
def command(agents: list[Agent], yes: bool, status_line: bool | None) -> None:
    """Record agents whenever they are started. By default, all that are installed."""
    installed = installed_agents()
    agents = agents or installed
    if not agents:
        raise UserError(f"None of {', '.join(AGENTS)} is on the PATH. Name one to set it up anyway.")
    plan, names = Plan(agents), ", ".join(agent.command for agent in agents)
    if plan.edits:
        show(f"To record {names}, cacheprof will add:", "")
    for edit in plan.edits:
        show(indented(text(edit.path, "bold")), indented(describe(edit), 4))
    show("", *(text(obstacle, "yellow") for obstacle in plan.obstacles))
    if plan.edits and not yes:
        click.confirm("Go on?", abort=True)
    _apply(plan.edits)
    if status_line is not False:
        _offer_status_line(agents, is_wanted=yes or status_line is True)
    show(f"Recording is on for {names} in every new terminal. For this one:")
    click.echo(f'  export PATH={shlex.quote(str(wrappers_folder()))}:"$PATH"')
    for agent in agents:
        if agent not in installed:
            show(text(f"{agent.command} is not on the PATH yet. It will be recorded once it is.", "yellow"))
        if (
            agent.daemon
            and not agent.daemon.wrapper_setting
            and not all(daemon.is_recorded for daemon in running_daemons(agent))
        ):
            show(f"{agent.command}'s background service is recorded once it restarts: `{agent.daemon.restart}`.")
    show("`cacheprof doctor` checks the set-up, and `cacheprof off` undoes it.")


def _offer_status_line(agents: list[Agent], is_wanted: bool) -> None:
    offer = status_line_offer(agents)
    if offer.obstacle:
        show(offer.obstacle, "")
    elif offer.is_accepted:
        _apply(offer.edits)
    elif offer.edits:
        show("For cost, quota and the cache's countdown under Claude Code's prompt, it can add:", "")
        script, setting = offer.edits
        show(indented(text(script.path, "bold")), indented("a script that runs `cacheprof status`", 4))
        show(indented(text(setting.path, "bold")), indented(f"the setting {setting.key}, which names it", 4), "")
        if is_wanted or _agrees("Add the status line?"):
            _apply(offer.edits)
            show("The status line is added.")


def _agrees(question: str) -> bool:
    try:
        return click.confirm(question)
    except click.Abort:  # recording is on by now, and the user still has to be told so
        click.echo()
        return False


def _apply(wanted: Sequence[edits.FileEdit]) -> None:
    for edit in wanted:
        for earlier in edits.applied_edits():
            if earlier.edit._replace(text=edit.text) == edit:
                edits.undo(earlier)
        edits.apply(edit)
