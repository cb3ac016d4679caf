"""The specs that the generator can be asked for."""

from .errors import CodegenError
from .overlay import SCHEMAS
from .spec import Spec, is_dated


def _committed() -> list[Spec]:
    return [Spec.from_json(path.read_text(encoding="utf-8-sig"), str(path)) for path in sorted(SCHEMAS.glob("*.json"))]


def pinned() -> list[Spec]:
    return [spec for spec in _committed() if is_dated(spec.name)]


def pinned_extensions() -> list[Spec]:
    return [spec for spec in _committed() if spec.extension]


def load(source: str, *, docs: bool = False) -> Spec:
    for spec in _committed():
        if spec.name == source:
            return spec
    raise CodegenError(f"unknown revision {source!r}")
