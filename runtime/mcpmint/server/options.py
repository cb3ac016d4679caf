"""The keywords that registering takes, for type checkers."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, TypedDict

from mcpmint_types import Annotations, Icon, ToolAnnotations


class Described(TypedDict, total=False):
    name: str
    title: str
    description: str
    icons: Sequence[Icon | Mapping[str, Any]]
    meta: Mapping[str, Any]


class ToolOptions(Described, total=False):
    input_schema: Mapping[str, Any]
    output_schema: Mapping[str, Any]
    annotations: ToolAnnotations | Mapping[str, Any]
    task: bool | Literal["required"]
    task_ttl: float
    task_poll: float
    task_start: Literal["auto", "manual"]
    ui: str
    visibility: Collection[Literal["model", "app"]]


class ResourceOptions(Described, total=False):
    mime_type: str
    size: int
    allow_paths: Collection[str]
    annotations: Annotations | Mapping[str, Any]
