"""What a mount does to a component, whether it comes from a `Server` in this process or from a remote one."""

from __future__ import annotations

import re
from functools import cached_property
from typing import TYPE_CHECKING

from mcpmint.server.catalog import run_component
from mcpmint.server.context import Context, replace_param
from mcpmint.server.keys import Ambiguous
from mcpmint.server.provider import Component

if TYPE_CHECKING:
    from collections.abc import Awaitable, Iterable

    from mcpmint.jsonrpc.codec import Json
    from mcpmint.protocol.headers import HeaderParams
    from mcpmint.server.provider import Kind

NAMED_KINDS = ("tool", "prompt")
"""The kinds whose key is a name, and so takes the prefix. URIs stay as they are, since results refer to them."""


class Mount:
    """The prefix, tags and scopes under which another server's components appear."""

    def __init__(self, source: str, prefix: str | None, tags: Iterable[str], scopes: Iterable[str]) -> None:
        if prefix is not None and not re.fullmatch(r"[A-Za-z0-9_.-]+", prefix):
            raise ValueError(f"A prefix has only ASCII letters, digits, '_', '-' and '.'; got {prefix!r}")
        self.source = source
        self.prefix = "" if prefix is None else f"{prefix}_"
        self.tags = frozenset([tags] if isinstance(tags, str) else tags)
        self.scopes = frozenset(scopes.split() if isinstance(scopes, str) else scopes)

    def inner_key(self, kind: Kind, key: str) -> str | None:
        """What the mounted server calls this, or None if it cannot be that server's."""
        if kind not in NAMED_KINDS:
            return key
        return key[len(self.prefix) :] if key.startswith(self.prefix) else None

    def present(self, kind: Kind, component: Component, listing: Json | None = None) -> Component:
        """The component as the outer server has it.

        Give `listing` if the mounted server's middleware or extensions may have changed the component's own.
        """
        if not isinstance(component, Ambiguous):
            return MountedComponent(self, kind, component, listing)
        if listing is not None:  # It is the first rival's. The others have not passed that code, so they stay unlisted.
            return self.present(kind, component.rivals[0], listing)
        return Ambiguous(kind, [self.present(kind, each) for each in component.rivals])

    def context(self, ctx: Context) -> Context:
        """A copy of a call's context for the mounted server, with whatever middleware has put on it."""
        return ctx.__copy__()

    def run(self, ctx: Context) -> Awaitable[Json]:
        """Run `ctx.component`, which is the mounted server's own."""
        return run_component(ctx)

    def complete(self, ctx: Context) -> Awaitable[Json]:
        assert ctx.component is not None
        return ctx.component.complete(ctx)


class MountedComponent(Component):
    def __init__(self, mount: Mount, kind: Kind, inner: Component, listing: Json | None) -> None:
        self.mount, self.inner = mount, inner
        self.kind, self.trusted, self.is_listed = kind, inner.trusted, inner.is_listed
        self.key = mount.prefix + inner.key if kind in NAMED_KINDS else inner.key
        self.tags, self.scopes = inner.tags | mount.tags, inner.scopes | mount.scopes
        self.source = mount.source if inner.source == Component.source else f"{inner.source} in {mount.source}"
        self._is_renamed = self.key != inner.key
        self._inner_listing = listing

    @cached_property
    def listing(self) -> Json:
        listing = self._inner_listing or self.inner.listing
        return {**listing, "name": self.mount.prefix + listing["name"]} if self.mount.prefix else listing

    @cached_property
    def output_schema(self) -> Json | None:
        return self.inner.output_schema

    @cached_property
    def header_params(self) -> HeaderParams:
        return self.inner.header_params

    def run(self, ctx: Context) -> Awaitable[Json]:
        (inner := self.mount.context(ctx)).component = self.inner
        if self._is_renamed:
            replace_param(inner, "name", self.inner.key)
        return self.mount.run(inner)

    async def complete(self, ctx: Context) -> Json:
        (inner := self.mount.context(ctx)).component = self.inner
        if self._is_renamed:
            ref = ctx.params.ref.model_copy(update={"name": self.inner.key})
            inner.params = ctx.params.model_copy(update={"ref": ref})
        return await self.mount.complete(inner)


def innermost(component: Component | None) -> Component | None:
    """The component as its own server has it."""
    while isinstance(component, MountedComponent):
        component = component.inner
    return component
