"""What importing the models and validating one message costs, against the official `mcp_types` package.

Each figure is the median CPU time of fresh processes with byte code cached. Pydantic's own import is left out.

    python benchmarks/imports.py [--runs N]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile

from mcpmint_types import LATEST, META_CLIENT_CAPABILITIES, META_PROTOCOL_VERSION, REVISIONS

OFFICIAL = "mcp_types"
MESSAGE = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "tools/call",
    "params": {
        "name": "add",
        "arguments": {"a": 1, "b": 2},
        "_meta": {META_PROTOCOL_VERSION: LATEST, META_CLIENT_CAPABILITIES: {}},
    },
}
PROGRAM = """
import time
import pydantic

class First(pydantic.BaseModel):  # Pydantic loads most of itself with the first model.
    field: int = pydantic.Field(0)

start = time.process_time()
from {package} import CallToolRequest
assert CallToolRequest.model_validate({message!r}).params.name == "add"
print(time.process_time() - start)
"""


def measure(packages: list[str], runs: int) -> dict[str, float]:
    """Milliseconds for each package. They take turns, so that a busy moment costs all alike."""
    times: dict[str, list[float]] = {package: [] for package in packages}
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        for _ in range(runs + 1):
            for package in packages:
                program = PROGRAM.format(package=package, message=MESSAGE)
                times[package].append(float(subprocess.check_output([sys.executable, "-c", program], env=environment)))
    # The first run compiles the byte code.
    return {package: statistics.median(seconds[1:]) * 1000 for package, seconds in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=9, help="processes for each package (default: 9)")
    exact = [f"mcpmint_types.v{name.replace('-', '_')}" for name in REVISIONS]
    results = measure([OFFICIAL, "mcpmint_types", *exact], parser.parse_args().runs)
    print(f"{'Package':<28}{'ms':>7}{'of official':>14}")
    for package, milliseconds in results.items():
        print(f"{package:<28}{milliseconds:>7.1f}{milliseconds / results[OFFICIAL]:>14.0%}")


if __name__ == "__main__":
    main()
