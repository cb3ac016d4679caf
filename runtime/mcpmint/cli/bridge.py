"""`mcpmint bridge`: present any server as a server of every revision."""

from __future__ import annotations

import contextlib
import os
from functools import partial
from pathlib import Path

import click

from mcpmint.bridge import Bridge
from mcpmint.cli import BadCall
from mcpmint.cli.target import TARGET_HELP, TOKEN_VARIABLE, Reach, target_options
from mcpmint.cli.terminal import show_warnings
from mcpmint.client.app import Client
from mcpmint.transcripts.recorder import Recorder
from mcpmint.transports.child import Stdio

FILE = click.Path(dir_okay=False, path_type=Path)
OWN_SECRETS = (TOKEN_VARIABLE, "MCPMINT_SECRET")


@click.command("bridge", epilog=TARGET_HELP)
@click.argument("target", nargs=-1)
@click.option("--record", type=FILE, help="Append the clients' traffic to a transcript, for `mcpmint check`.")
@click.option("--record-upstream", type=FILE, help="Append the traffic with TARGET to a transcript.")
@target_options
def command(target: tuple[str, ...], reach: Reach, record: Path | None, record_upstream: Path | None) -> None:
    """Present TARGET, a server of any revision and transport, as a server of every revision."""
    with contextlib.ExitStack() as stack:
        reach.resolve(target)
        bridge = Bridge(partial(_client, reach, target, _recorder(stack, record_upstream), inherit=True))
        bridge.recorder = _recorder(stack, record)
        show_warnings()
        bridge.run()


def _client(reach: Reach, target: tuple[str, ...], recorder: Recorder | None, *, inherit: bool) -> Client:
    client = reach.client(target)
    client.recorder = recorder
    if inherit and isinstance(client.transport, Stdio):
        # A host that starts the bridge in a server's place means its variables for that server.
        given = {name: value for name, value in os.environ.items() if name not in OWN_SECRETS}
        client.transport.env = given | client.transport.env
    return client


def _recorder(stack: contextlib.ExitStack, path: Path | None) -> Recorder | None:
    try:
        return None if path is None else stack.enter_context(Recorder(path))
    except OSError as error:
        raise BadCall(f"Cannot write {path}: {error.strerror}") from None
