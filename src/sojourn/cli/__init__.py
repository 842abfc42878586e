"""The `sojourn` command: parse, call the library, print."""

import errno
import importlib
import io
import pkgutil
import sys
from collections import Counter
from typing import Any

import click

from sojourn import __version__
from sojourn.cli import commands, messages
from sojourn.cli.designs import with_own_replicates
from sojourn.cli.options import flags_of
from sojourn.cli.paths import check_outputs
from sojourn.errors import SojournError


class _Commands(click.Group):
    """Each module of `commands` is one command. They import the library only when run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name.replace("_", "-") for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> Any:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = importlib.import_module(f"{commands.__name__}.{cmd_name.replace('-', '_')}")
        return with_own_replicates(module.command)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name, command, rest = super().resolve_command(ctx, args)
        if command is not None and not ctx.resilient_parsing:
            trial = command.make_context(name, list(rest), ctx, resilient_parsing=True)
            ctx.meta["flags"].update(flags_of(trial))

            # Otherwise the last would win in silence.
            for option, uses in Counter(command.make_parser(trial).parse_args(rest[:])[2]).items():
                if uses > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                    raise click.UsageError(f"Give {option.opts[-1]} only once.", trial)
            if not {"-h", "--help"} & set(rest):
                check_outputs(trial)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        with messages.for_command(ctx):
            try:
                return super().invoke(ctx)
            except SojournError as error:
                raise click.ClickException(str(error)) from None
            except MemoryError:
                raise click.ClickException("There is not enough memory for this.") from None
            except OSError as error:  # files that we open ourselves are named by a SojournError
                if error.errno == errno.EPIPE:
                    raise
                sys.stdout = io.StringIO()  # or the exit would try to write the rest again
                raise click.ClickException(f"Cannot write the results: {error.strerror}.") from None
            except KeyboardInterrupt:
                click.echo("Interrupted.", err=True)
                ctx.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="sojourn")
def main() -> None:
    """Markov and multi-state models for longitudinal data.

    Try `sojourn demo`. Results go to stdout and messages to stderr. The exit code is 0 on success,
    1 for a fault in the data or model, 2 for bad usage, 3 if a fit did not converge, and 130
    after Ctrl-C.
    """
