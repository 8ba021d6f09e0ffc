"""The command line. A command's module is imported only when it runs, which keeps every start quick."""

import sqlite3
import sys
from importlib import import_module

import click

from classifier.wording import safe
from ledger.errors import UserError

COMMANDS = (
    "demo",
    "run",
    "on",
    "off",
    "doctor",
    "report",
    "profile",
    "ui",
    "turns",
    "misses",
    "why",
    "advise",
    "whatif",
    "compare",
    "quota",
    "top",
    "status",
    "sql",
    "mcp",
    "import",
    "export",
    "check",
    "prune",
    "reprice",
    "repair",
    "addon",
)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        command: click.Command = import_module(f"scripts.commands.{'import_' if name == 'import' else name}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()  # here, a reader that has left is still click's to handle
        except BrokenPipeError:
            raise  # click ends quietly
        except Exception as error:
            if not isinstance(error, UserError | OSError | sqlite3.Error) and "duckdb" not in type(error).__module__:
                raise
            click.echo("\n".join(map(safe, f"cacheprof: {error}".splitlines())), err=True)
            sys.exit(2)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="cacheprof")
def main() -> None:
    """Where a coding agent's money went, why each cache miss happened, and what to change."""
