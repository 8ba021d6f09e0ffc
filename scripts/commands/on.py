import shlex

import click

from ledger.errors import UserError
from scripts.always_on import edits
from scripts.always_on.diagnosis import installed_agents
from scripts.always_on.plan import Plan, describe
from scripts.launch.agents import AGENTS, Agent, wrappers_folder
from scripts.launch.daemons import running_daemons
from scripts.options import agents_argument
from scripts.output.terminal import indented, show, text


@click.command()
@agents_argument
@click.option("--yes", "-y", is_flag=True, help="Make the changes without asking.")
def command(agents: list[Agent], yes: bool) -> None:
    """Record agents whenever they are started. By default, all that are installed."""
    agents = agents or installed_agents()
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
    for edit in plan.edits:
        for earlier in edits.applied_edits():
            if earlier.edit._replace(text=edit.text) == edit:
                edits.undo(earlier)
        edits.apply(edit)
    show(f"Recording is on for {names} in every new terminal. For this one:")
    click.echo(f'  export PATH={shlex.quote(str(wrappers_folder()))}:"$PATH"')
    for agent in agents:
        if (
            agent.daemon
            and not agent.daemon.wrapper_setting
            and not all(daemon.is_recorded for daemon in running_daemons(agent))
        ):
            show(f"{agent.command}'s background service is recorded once it restarts: `{agent.daemon.restart}`.")
    show("`cacheprof doctor` checks the set-up, and `cacheprof off` undoes it.")
