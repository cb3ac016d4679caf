"""Imports generated packages from anywhere, each under a name of its own."""

import importlib.util
import itertools
import sys

from click.testing import CliRunner

from mcpmint.cli import main

_numbers = itertools.count()


def import_folder(folder):
    name = f"generated_{next(_numbers)}"
    spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
    sys.modules[name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


def generate(source, out, *options):
    return CliRunner().invoke(main, ["generate", str(source), "--out", str(out), *options], catch_exceptions=False)
