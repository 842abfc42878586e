"""The `sojourn` command: parse, call the library, print."""

import importlib
import pkgutil
import warnings
from typing import Any

import click

from sojourn import __version__
from sojourn.cli import commands
from sojourn.errors import SojournError, SojournWarning


class _Commands(click.Group):
    """Each module of `commands` is one command. They import the library only when run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name.replace("_", "-") for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> Any:
        if cmd_name not in self.list_commands(ctx):
            return None
        return importlib.import_module(f"{commands.__name__}.{cmd_name.replace('-', '_')}").command

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("default", SojournWarning)
            warnings.showwarning = _show_warning
            try:
                return super().invoke(ctx)
            except SojournError as error:
                raise click.ClickException(str(error)) from None
            except KeyboardInterrupt:
                click.echo("Interrupted.", err=True)
                ctx.exit(130)


def _show_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
    click.echo(f"Warning: {message}", err=True)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="sojourn")
def main() -> None:
    """Markov and multi-state models for longitudinal data.

    Try `sojourn demo`. Results go to stdout and messages to stderr. The exit code is 0 on success,
    1 for a fault in the data or model, 2 for bad usage, and 3 if a fit did not converge.
    """
