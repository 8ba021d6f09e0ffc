import click

from scripts.always_on import edits
from scripts.launch.agents import Agent
from scripts.options import agents_argument
from scripts.output.terminal import indented, show


@click.command()
@agents_argument
@click.option("--yes", "-y", is_flag=True, hidden=True, expose_value=False)  # it never asks, unlike `on`
def command(agents: list[Agent]) -> None:
    """Undo `cacheprof on`. By default, for every agent."""
    applied = edits.applied_edits()
    switched_on = {it.edit.agent for it in applied if it.edit.agent}
    names = switched_on & {agent.command for agent in agents} if agents else switched_on
    is_last = names == switched_on
    undone = [it for it in reversed(applied) if is_last or it.edit.agent in names]
    if not undone:
        show("Nothing to undo: recording is not on" + (" for these agents." if agents else "."))
        return
    for it in undone:
        edits.undo(it)
    paths = dict.fromkeys(it.edit.path for it in reversed(undone) if it.edit.kind != "command")
    show("Restored or removed:", *map(indented, paths))
    show(f"Recording is off for {', '.join(sorted(names))}. Agents that are running carry on unharmed.")
