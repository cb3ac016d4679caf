"""The commands behind `make regen` and `make drift`. They must work while the generated package is missing."""

import argparse
import gc
import sys

from . import pins
from .errors import CodegenError
from .pull import Puller


def pull() -> None:
    puller = Puller()
    for pin in pins.load().values():
        if pin.is_own:
            continue
        if missing := [name for name in pin.source.hashes if name not in puller.files(pin)]:
            raise CodegenError(
                f"cannot pull {' and '.join(missing)} of {pin.name}: {puller.why_missing(pin)}; "
                f"{pin.variable} can name another source"
            )
        examples = puller.examples(pin) if pin.source.hashes else None
        print(f"{pin.name}: {', '.join(pin.source.hashes)}" + (f", {len(examples)} examples" if examples else ""))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m mcpmint_codegen", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("pull", help="bring every pinned file into the cache")
    regen_parser = commands.add_parser("regen", help="pin new revisions and rebuild schemas/ and generated/")
    regen_parser.add_argument("--move", nargs="+", default=[], metavar="PIN", help="move pins to their source's HEAD")
    arguments = parser.parse_args()
    try:
        if arguments.command == "pull":
            pull()
        else:
            from .regen import regen

            # The run is short, so collecting garbage during it or at its exit would only cost time.
            gc.disable()
            regen(arguments.move, print)
            gc.freeze()
    except (CodegenError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
