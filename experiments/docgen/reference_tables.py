"""Reference tables of the models, command-line options and config keys, generated from the code."""

import argparse
import functools
import importlib.util
import json
from collections.abc import Iterator
from typing import Any
from unittest import mock

from experiments.docgen.markdown import format_markdown_table
from vcjax import recipe
from vcjax.cli import main
from vcjax.config.base import Settings
from vcjax.report.models import MODEL_TABLE_HEADER, build_model_rows


def format_model_table() -> str:
    """Return the table that `vcjax models` prints, as Markdown."""
    header = [title[0].upper() + title[1:] for title in MODEL_TABLE_HEADER]
    return format_markdown_table(header, [[f"`{name}`", *cells] for name, *cells in build_model_rows()])


def format_cli_options(*extra_parsers: argparse.ArgumentParser) -> str:
    """Document the arguments of each `vcjax` subcommand.

    Args:
        *extra_parsers: Parsers of other commands, to document after the subcommands.

    Returns:
        One Markdown section per command.
    """
    subparsers = next(
        action for action in main.make_parser()._actions if isinstance(action, argparse._SubParsersAction)
    )
    sections = []
    for parser in (*subparsers.choices.values(), *extra_parsers):
        rows = [[_format_argument(action), action.help] for action in parser._actions if action.dest != "help"]
        if parser.get_default("takes_overrides"):
            rows.append(["`--config.KEY=VALUE`", "override any [config key](config.md)"])
        if rows:
            body = format_markdown_table(["Argument", "Description"], rows, "---")
        else:
            body = "This command takes no arguments.\n"
        sections.append(f"## {parser.prog}\n\n{body}")
    return "\n".join(sections)


def _format_argument(action: argparse.Action) -> str:
    value = action.metavar or "` or `".join(action.choices or ())
    words = [*action.option_strings, str(value)] if value else action.option_strings
    return f"`{' '.join(words)}`"


def format_config_table() -> str:
    """Return a Markdown table of every config key, with its value in the IND-ViT recipe and its docstring."""
    rows = list(_iterate_config_rows(recipe("indvit"), prefix=""))
    return format_markdown_table(["Key", "Default", "Description"], rows, "---")


@functools.cache
def _read_field_descriptions(settings_class: type[Settings]) -> dict[str, str]:
    """Return the attribute docstring of each documented field of `settings_class`, as one line.

    Pydantic's `use_attribute_docstrings` parses the source file when a class is defined, which would slow down
    `import vcjax`. The option is therefore enabled only here, for a private copy of the defining module.
    """
    spec: Any = importlib.util.find_spec(settings_class.__module__)
    module = importlib.util.module_from_spec(spec)
    with mock.patch.dict(Settings.model_config, use_attribute_docstrings=True):
        spec.loader.exec_module(module)
    fields = getattr(module, settings_class.__name__).model_fields
    return {
        name: " ".join(field.description.split()).removesuffix(".")
        for name, field in fields.items()
        if field.description
    }


def _iterate_config_rows(settings: Settings, prefix: str) -> Iterator[list[str]]:
    """Yield the key, value and description of each field of `settings`, including those of nested groups."""
    descriptions = _read_field_descriptions(type(settings))
    for name, value in settings:
        if isinstance(value, Settings):
            yield from _iterate_config_rows(value, prefix=f"{name}.")
        elif isinstance(value, dict):
            yield [f"`{name}.NAME`", "", descriptions[name]]
        else:
            yield [f"`{prefix}{name}`", f"`{_format_config_value(value)}`", descriptions[name]]


def _format_config_value(value: Any) -> str:
    """Format `value` in the syntax of `--config.KEY=VALUE`."""
    if isinstance(value, str):
        return value
    return json.dumps(value, separators=(",", ":")).replace("null", "none")
