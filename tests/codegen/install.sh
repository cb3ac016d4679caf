#!/usr/bin/env bash
# `make install-check`: the last commit, installed as users do into clean venvs outside the checkout, works with no spec source.
set -euo pipefail

python=$(command -v "$1")
[[ $python = /* ]] || python=$PWD/$python
checkout=$(git rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
export PIP_DISABLE_PIP_VERSION_CHECK=1 MCPMINT_SPEC=$scratch/none MCPMINT_EXT_TASKS=$scratch/none MCPMINT_CACHE=$scratch/cache

check() {
    "$python" -m venv "$1"
    "$1/bin/python" -m pip install --quiet -c "$checkout/constraints.txt" "$2"
    "$1/bin/mcpmint" generate 2026-07-28 --out "$1_types"
    "$1/bin/python" -W error - "$1_types" <<'PYTHON'
import importlib
import sys

import mcpmint_types

assert mcpmint_types.__file__.startswith(sys.prefix), mcpmint_types.__file__
exact = [f"mcpmint_types.v{name.replace('-', '_')}" for name in mcpmint_types.REVISIONS]
for name in ("mcpmint_types", *exact, sys.argv[1]):
    written = importlib.import_module(name).TextContent(text="hi").model_dump_json()
    assert written == '{"type":"text","text":"hi"}', (name, written)
PYTHON
    echo "The install from $1 works."
}

git clone --quiet "$checkout" clone
"$python" -m pip wheel --quiet --no-deps --wheel-dir dist ./clone
check wheel dist/*.whl
check git "git+file://$checkout"
