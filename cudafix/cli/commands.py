"""The list of commands, and how typer loads them and lays out their help."""

import importlib
import inspect
from typing import Any, NoReturn

import typer
from typer.core import TyperCommand, TyperGroup

from cudafix.model.errors import UsageError
from cudafix.model.secrets import redact

# Each is a module of this package, with a function of the same name.
COMMANDS = (
    *("check", "plan", "repair", "install", "use", "remove", "apply", "undo", "history"),
    *("why", "env", "explain", "verify", "watch", "snapshot", "diff", "fleet", "matrix"),
)
# What other tools call them.
_SYNONYMS = {
    **dict.fromkeys(("doctor", "diagnose", "status", "info"), "check"),
    **dict.fromkeys(("rollback", "revert"), "undo"),
    **dict.fromkeys(("uninstall", "purge", "delete"), "remove"),
    **dict.fromkeys(("switch", "select"), "use"),
    "fix": "repair",
    "test": "verify",
    "version": "--version",
}

# The methods below take `Any`, since the types that typer passes are click's up to 0.25, and private after that.


class LazyGroup(TyperGroup):
    """Imports only the command that is named, since start-up is most of a check's time."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> TyperCommand | None:
        if cmd_name in COMMANDS:
            return load_command(cmd_name)
        if ctx.resilient_parsing:  # the shell is completing a word
            return None
        raise UsageError(f"There is no command {cmd_name}.", _did_you_mean(cmd_name))


class _Context(typer.Context):
    def fail(self, message: str) -> NoReturn:
        """Stop with a usage error. typer's message repeats the arguments, which may hold a secret."""
        raise _usage_error(self, message)


def _usage_error(ctx: Any, message: str) -> UsageError:
    """Follow typer's complaint with the command's example."""
    example = ctx.command.help.partition("Example: ")[2].partition(". In ")[0].strip()
    hint = f"For example: `{example}`. `cudafix {ctx.info_name} --help` tells more."
    return UsageError(f"{redact(message).rstrip('.')}.", hint)


class _Command(TyperCommand):
    context_class = _Context

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            self._refuse_repeats(ctx, args)
        try:
            return super().parse_args(ctx, args)
        except typer.BadParameter as error:
            error.message = redact(error.message)
            raise _usage_error(ctx, error.format_message()) from None

    def _refuse_repeats(self, ctx: Any, args: list[str]) -> None:
        """Refuse an option that takes one value and is given twice, since typer would silently keep the last."""
        given: list[Any] = self.make_parser(ctx).parse_args(list(args))[2]
        for option in dict.fromkeys(given):
            if given.count(option) > 1 and not (option.multiple or option.is_flag):
                name = max(option.opts, key=len)
                hint = "`cudafix check --all` judges every environment." if name == "--python" else ""
                raise UsageError(f"{name} is given twice, and takes one value.", f"Give it once. {hint}".strip())

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Return the usage line, with each argument's metavar as it was written."""
        arguments = [parameter for parameter in self.params if parameter.param_type_name == "argument"]
        return ["[OPTIONS]", *(str(argument.metavar) for argument in arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """List the options under their headings. The docstring describes the arguments."""
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for parameter in self.get_params(ctx):
            row = parameter.get_help_record(ctx)
            if row and parameter.param_type_name == "option":
                heading = getattr(parameter, "rich_help_panel", None) or "Options"
                sections.setdefault(heading, []).append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)


def load_command(name: str) -> TyperCommand:
    """Import a command's module, and make a typer command of its function."""
    function = getattr(importlib.import_module(f"cudafix.cli.{name}"), name)
    description = inspect.getdoc(function) or ""
    first_sentence = description.partition("\n")[0].partition(". ")[0].rstrip(".")
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(
        cls=_Command,
        help=description.replace("\nExample:", "\n\b\nExample:"),  # \b keeps a paragraph from being wrapped
        short_help=f"{first_sentence}.",
        # What follows the first word of a watched command is that command's, with or without a --.
        context_settings={"allow_interspersed_args": name != "watch"},
    )(function)
    command = typer.main.get_command(app)
    assert isinstance(command, TyperCommand)
    return command


def _did_you_mean(word: str) -> str:
    from difflib import get_close_matches

    if word in _SYNONYMS:
        return f"Did you mean {_SYNONYMS[word]}?"
    close = get_close_matches(word, COMMANDS, n=1)
    if close:
        return f"Did you mean {close[0]}?"
    return "`cudafix --help` lists them."
