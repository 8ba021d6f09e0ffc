import click

from scripts.proxy.settings import PROFILER


@click.command()
def command() -> None:
    """Print the addon's path, for mitmdump -s."""
    click.echo(PROFILER)
