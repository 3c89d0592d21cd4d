"""Writes the last section of docs/reference/commands.md from the command line itself.

python -m tools.command_reference
"""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer.main

from grail import cli
from grail_services import cli as cluster

PAGE = Path(__file__).resolve().parents[1] / "docs/reference/commands.md"
HEADING = "## Every command\n"
SHARED_BY = 4  # commands, from which a flag is explained only once
TABLE = "| argument | meaning |\n| --- | --- |\n"


def commands() -> dict[str, Any]:
    """Each by its words, such as "grail personas match"."""
    roots = {"grail": cli.app, "grail cluster": cluster.app}
    return {
        words: command
        for name, app in roots.items()
        for words, command in _leaves(name, typer.main.get_command(app))
    }


def root_flags() -> set[str]:
    return {"--help", *(name for one in typer.main.get_command(cli.app).params for name in one.opts)}


def parameters(command: Any) -> list[Any]:
    return [one for one in command.params if not one.hidden]


def spellings(parameter: Any) -> list[str]:
    if parameter.param_type_name == "argument":
        return [(parameter.metavar or parameter.name.upper()).strip("[].")]
    return [*parameter.opts, *parameter.secondary_opts]


def reference() -> str:
    found = commands()
    uses = Counter(
        _row(one, command) for command in found.values() for one in parameters(command) if _is_optional(one)
    )
    shared = sorted(row for row, count in uses.items() if count >= SHARED_BY)
    sections = [_section(words, command, shared) for words, command in found.items()]
    return "\n".join([HEADING, *sections, "### Shared flags\n", TABLE + "".join(shared)])


def _leaves(words: str, command: Any) -> Iterator[tuple[str, Any]]:
    if not hasattr(command, "list_commands"):
        yield words, command
        return
    context = command.context_class(command)
    for name in command.list_commands(context):
        yield from _leaves(f"{words} {name}", command.get_command(context, name))


def _section(words: str, command: Any, shared: list[str]) -> str:
    own = [one for one in parameters(command) if _row(one, command) not in shared]
    others = [f"`{name}`" for one in parameters(command) if one not in own for name in spellings(one)]
    text = f"### {words}\n\n{' '.join(command.help.split())}\n"
    if own:
        text += "\n" + TABLE + "".join(_row(one, command) for one in own)
    if others:
        text += f"\n[Shared](#shared-flags): {', '.join(others)}.\n"
    return text


def _is_optional(parameter: Any) -> bool:
    """What a command cannot do without stays in its own table."""
    return parameter.param_type_name == "option" and not parameter.required


def _row(parameter: Any, command: Any) -> str:
    """Its line of --help."""
    usage, meaning = (
        " ".join(text.split()) for text in parameter.get_help_record(command.context_class(command))
    )
    usage = re.sub(r"<list\[(\w+)\]>|<(int) range>", lambda found: f"<{found[1] or found[2]}>", usage)
    if parameter.param_type_name == "argument":
        usage = re.sub(r" <\w+>$", "", usage)
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in (f"`{usage}`", meaning)) + " |\n"


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text(encoding="utf-8").partition(HEADING)[0] + reference(), encoding="utf-8")
