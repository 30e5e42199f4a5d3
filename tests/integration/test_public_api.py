"""Documented names, signatures and command lines.

The snapshots are in `tests/stored/snapshots`. Additions pass; a removed or renamed entry fails.
"""

import argparse
import dataclasses
import importlib.util
import inspect
import json
import pkgutil
import runpy
import sys

import pytest

import vcjax
from tests.helpers import ROOT

SNAPSHOT_DIRECTORY = ROOT / "tests" / "stored" / "snapshots"
API_SNAPSHOT = json.loads((SNAPSHOT_DIRECTORY / "api.json").read_text())
COMMAND_LINES = json.loads((SNAPSHOT_DIRECTORY / "command_lines.json").read_text())


class ParsingFinished(BaseException):
    """Ends a command after its arguments are parsed, before it does any work."""


def list_parameters(function):
    """Return the parameters' names in order, with a `*` prefix if keyword-only and a `=` suffix if optional."""
    return [
        "*" * (parameter.kind is parameter.KEYWORD_ONLY) + name + "=" * (parameter.default is not parameter.empty)
        for name, parameter in inspect.signature(function).parameters.items()
        if name != "self" and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


def assert_compatible_signature(function, expected):
    """Assert that every call that was valid for the `list_parameters` result `expected` is valid for `function`."""
    actual = list_parameters(function)
    positional = [name for name in expected if not name.startswith("*")]
    assert actual[: len(positional)] == positional
    assert set(expected) <= set(actual)
    assert [name for name in actual if name not in expected and not name.endswith("=")] == []


@pytest.fixture(scope="module")
def stored_run():
    return vcjax.load_run(ROOT / "tests" / "stored" / "format1")


@pytest.mark.parametrize(("module_name", "names"), API_SNAPSHOT["modules"].items(), ids=API_SNAPSHOT["modules"])
def test_module_documented_names_are_importable(module_name, names):
    module = importlib.import_module(module_name)
    assert [name for name in names if not hasattr(module, name)] == []


@pytest.mark.parametrize("path", API_SNAPSHOT["signatures"])
def test_function_documented_parameters_are_kept(path):
    assert_compatible_signature(pkgutil.resolve_name(path), API_SNAPSHOT["signatures"][path])


@pytest.mark.parametrize("path", API_SNAPSHOT["fields"])
def test_class_documented_fields_are_kept(path):
    """A model's fields are also the `model_args` keys of stored runs."""
    actual = {field.name for field in dataclasses.fields(pkgutil.resolve_name(path))}
    assert set(API_SNAPSHOT["fields"][path]) - actual == set()


@pytest.mark.parametrize("name", API_SNAPSHOT["run_methods"])
def test_run_method_documented_parameters_are_kept(name, stored_run):
    assert_compatible_signature(getattr(stored_run, name), API_SNAPSHOT["run_methods"][name])


def test_run_documented_attributes_are_kept(stored_run):
    assert set(API_SNAPSHOT["run_attributes"]) - set(dir(stored_run)) == set()


def test_list_models_released_names_are_kept():
    released = json.loads((SNAPSHOT_DIRECTORY / "variables.json").read_text())
    assert released.keys() - set(vcjax.list_models()) == {"mae", "moby"}


@pytest.mark.parametrize("module_name", API_SNAPSHOT["entry_points"])
def test_entry_point_documented_module_exists(module_name):
    assert importlib.util.find_spec(module_name) is not None


@pytest.mark.filterwarnings("ignore:.*found in sys.modules:RuntimeWarning")
@pytest.mark.parametrize("module_name", COMMAND_LINES)
def test_cli_released_command_lines_are_parsed(module_name, monkeypatch):
    parse_args = argparse.ArgumentParser.parse_args

    def parse_and_stop(parser, *args, **kwargs):
        parse_args(parser, *args, **kwargs)
        raise ParsingFinished

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    for command_line in COMMAND_LINES[module_name]:
        monkeypatch.setattr(sys, "argv", [module_name, *command_line.split()])
        with pytest.raises(ParsingFinished):
            runpy.run_module(module_name, run_name="__main__")


def test_cli_version_flag_prints_version(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["vcjax", "--version"])
    with pytest.raises(SystemExit):
        runpy.run_module("vcjax", run_name="__main__")
    assert capsys.readouterr().out == f"vcjax {vcjax.__version__}\n"
