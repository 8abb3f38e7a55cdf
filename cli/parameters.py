"""An experiment's parameters as options of a command, made from its function's signature."""

import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import typer

from ..schema.errors import InputError, unknown

if TYPE_CHECKING:
    from ..experiments.catalogue import Experiment
    from ..experiments.parameters import Parameter

_Entries = list[tuple[str, str]]


def _as_typed(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Sequence) and not isinstance(value, str):
        return ",".join(map(str, value))
    return str(value)


def _metavar(parameter: "Parameter") -> str:
    if parameter.list_type:
        return "LIST"
    for kind, metavar in [(bool, "yes|no"), (int, "N"), (float, "NUMBER")]:
        if parameter.takes_only(kind):
            return metavar
    return "TEXT"


def _help(parameter: "Parameter") -> str:
    if parameter.is_required:
        return f"{parameter.help} Required.".lstrip()
    default = "" if parameter.default is None else _as_typed(parameter.default)
    return f"{parameter.help} Default: {default}.".lstrip() if default else parameter.help


def _command(experiment: "Experiment") -> Any:
    """Each option is text, since `gaplab.run` converts it and knows the defaults."""
    from ..experiments.parameters import parameters_of

    def takes_parameters(**given: str | None) -> None:
        """typer makes a command of a function's signature."""

    options = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            annotation=str,
            default=typer.Option(
                None, f"--{_dashed(name)}", metavar=_metavar(parameter), help=_help(parameter)
            ),
        )
        for name, parameter in parameters_of(experiment.function).items()
    ]
    takes_parameters.__annotations__ = {}
    vars(takes_parameters)["__signature__"] = inspect.Signature(options)
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(add_help_option=False)(takes_parameters)
    return typer.main.get_command(app)


def _dashed(name: str) -> str:
    return name.replace("_", "-")


def parse_parameters(context: typer.Context, experiment: "Experiment") -> dict[str, Any]:
    """From the words that the command's own options have left."""
    parsed = _command(experiment).make_context(
        experiment.name,
        list(context.args),
        parent=context,
        allow_extra_args=True,
        ignore_unknown_options=True,
        token_normalize_func=_dashed,
    )
    given = {name: text for name, text in parsed.params.items() if text is not None}
    if not parsed.args:
        return given
    word = parsed.args[0]
    if word.startswith("--"):
        name, _, _ = word.removeprefix("--").partition("=")
        raise unknown("parameter", name.replace("-", "_"), parsed.params)
    for name, text in given.items():
        if text.startswith("--"):
            raise InputError(f"--{_dashed(name)} has no value: give it one before {text}.")
    raise InputError(f"'{word}' is no parameter: write it like --loads 0.3,0.5.")


def _options_of(command: Any, context: typer.Context) -> _Entries:
    options = [param for param in command.params if param.param_type_name == "option"]
    return [option.get_help_record(context) for option in options]


def _print_help(context: typer.Context, words: str, about: str, lists: dict[str, _Entries]) -> None:
    formatter = context.make_formatter()
    formatter.write_usage(context.command_path, f"{words} [PARAMETERS] [OPTIONS]".lstrip())
    if about:
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text(about)
    for heading, entries in (lists | {"Options": _options_of(context.command, context)}).items():
        if entries:
            with formatter.section(heading):
                formatter.write_dl(entries)
    print(formatter.getvalue(), end="")


def print_experiments(context: typer.Context) -> None:
    from ..experiments.catalogue import built_in_descriptions

    about = f"Run an experiment. `{context.command_path} EXPERIMENT --help` lists its parameters."
    own = ("FILE.py", "Your own. `gaplab init --experiment NAME` writes one to start from.")
    experiments = [*built_in_descriptions().items(), own]
    _print_help(context, "EXPERIMENT", about, {"Experiments": experiments})


def print_parameters(context: typer.Context, experiment: "Experiment", typed_as: str = "") -> None:
    texts = [experiment.description, inspect.getdoc(experiment.function)]
    about = "\n\n".join(text.strip() for text in texts if text)
    parameters = _options_of(_command(experiment), context)
    _print_help(context, typed_as, about, {"Parameters": parameters})
