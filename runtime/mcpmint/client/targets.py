"""Builds the transport for a client's target. No error quotes the target, since it may hold a secret."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from mcpmint.client.transport import Transport

if TYPE_CHECKING:
    from mcpmint.server.app import Server


Target: TypeAlias = "Server | str | Sequence[str | os.PathLike[str]] | Mapping[str, Any] | Transport"


def transport_for(target: Target, **options: Any) -> Transport:
    """Return the transport for a target. Raises TypeError for an option that this transport does not take."""
    options = {name: value for name, value in options.items() if value is not None}
    if isinstance(target, Mapping):
        return _from_entry(target, options)
    if isinstance(target, str):
        if not target.lstrip().lower().startswith(("http://", "https://")):
            raise ValueError(
                "A URL starts with http:// or https://; a command is a list, such as ['python', 'server.py']"
            )
        from mcpmint.transports.http.client import Http

        return Http(target, **options)
    if isinstance(target, Sequence):
        from mcpmint.transports.child import Stdio

        return Stdio(target, **options)
    if options:
        raise TypeError(f"A {type(target).__name__} as the target takes no {', '.join(options)}")
    if isinstance(target, Transport):
        return target
    from mcpmint.server.app import Server
    from mcpmint.transports.memory import MemoryTransport

    if not isinstance(target, Server):
        kinds = "a Server, a URL as a string, an argv list, an mcpServers entry or a transport"
        raise TypeError(f"A target is {kinds}, not a {type(target).__name__}")
    return MemoryTransport(target._dispatcher)


def _from_entry(entry: Mapping[str, Any], options: dict[str, Any]) -> Transport:
    """Return the transport for one entry of an `mcpServers` file."""
    url, command, arguments = entry.get("url") or entry.get("serverUrl"), entry.get("command"), entry.get("args") or []
    if isinstance(url, str):
        return transport_for(url, **{**options, "headers": _strings(entry, "headers") | options.get("headers", {})})
    if not isinstance(command, str) or not isinstance(arguments, list):
        raise ValueError('A server entry needs a "url", or a "command" with a list of "args"')
    settings = {"cwd": entry.get("cwd"), **options, "env": _strings(entry, "env") | options.get("env", {})}
    return transport_for([command, *map(_text, arguments)], **settings)


def _strings(entry: Mapping[str, Any], key: str) -> dict[str, str]:
    values = entry.get(key) or {}
    if not isinstance(values, Mapping):
        raise ValueError(f'"{key}" in a server entry must be an object')
    return {name: _text(value) for name, value in values.items() if value is not None}


def _text(value: object) -> str:
    if not isinstance(value, str | int | float | os.PathLike):
        raise ValueError('In a server entry, "args", "env" and "headers" may hold only strings, numbers and booleans')
    return str(value).lower() if isinstance(value, bool) else str(value)
