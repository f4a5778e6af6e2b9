"""Read a TOML file into a checked type, with errors that name the key."""

import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from pulmonode.plugin.config.errors import UserError
from pulmonode.text_files import read_text

T = TypeVar("T")


def read_toml(path: Path | None) -> dict[str, Any]:
    if path is None:
        return {}
    try:
        return tomllib.loads(read_text(path, UserError))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}") from error


def checked(kind: type[T], fields: dict[str, Any]) -> T:
    try:
        return TypeAdapter(kind).validate_python(fields)
    except ValidationError as error:
        raise UserError("bad settings: " + "; ".join(map(_describe, error.errors()))) from None


def _describe(problem: ErrorDetails) -> str:
    unknown = problem["type"] in ("extra_forbidden", "unexpected_keyword_argument")
    message = "no such setting" if unknown else problem["msg"].removeprefix("Value error, ")
    return ": ".join(filter(None, [".".join(map(str, problem["loc"])), message]))
