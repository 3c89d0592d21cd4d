"""The `grail` command. Commands import the library when they run, so that `--help` answers at once."""

import os
import signal
import sys
from importlib.metadata import entry_points

import typer

from grail.cli import fitting, games, logs, personas, simulation, terminal
from grail.core.errors import GrailError, InputError
from grail.core.install import NOT_IN_SMALL, small_install_lacks
from grail.core.runtime import collect_less_often, remember_ctrl_c, share_cores

app = typer.Typer(
    help="Simulate how people choose, and say how far the simulation can be trusted.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (fitting, logs, simulation, personas, games):
    app.add_typer(commands.app)


def main() -> None:
    # The libraries' own bar for loading weights would be drawn over ours at every load.
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    share_cores()
    collect_less_often()
    terminal.prepare()
    remember_ctrl_c()
    for plugin in entry_points(group="grail.commands"):
        app.add_typer(plugin.load(), name=plugin.name)
    try:
        app(prog_name="grail")
    except GrailError as error:
        terminal.say(f"Error: {error}")
        sys.exit(error.exit_code)
    except ModuleNotFoundError as error:
        if error.name not in NOT_IN_SMALL:
            raise
        terminal.say(f"Error: {small_install_lacks(error.name)}")
        sys.exit(InputError.exit_code)
    except OSError as error:
        terminal.say(f"Error: {terminal.explain(error)}")
        sys.exit(1)
    except SystemExit as stop:
        if stop.code == 128 + signal.SIGINT:  # what Typer makes of Ctrl-C
            terminal.say(terminal.INTERRUPTED)
        raise
