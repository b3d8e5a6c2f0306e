"""Between plain trees of values and typed settings, with errors that name the key."""

import difflib
import reprlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import MISSING, fields
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from raysim.config.schema import CATALOG
from raysim.defenses.settings import Component, SettingError, Settings

S = TypeVar("S", bound=Settings)

TYPE_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text", NoneType: "null"}


def canonical_name(name: object) -> str:
    return name.strip().lower().replace("_", "-") if isinstance(name, str) else reprlib.repr(name)


def nearest(word: str, choices: Iterable[str]) -> str:
    """The end of an error message: the nearest valid choice, or else all of them."""
    choices = list(choices)
    close = difflib.get_close_matches(word, choices, n=1)
    return f"did you mean {close[0]}?" if close else f"the choices are {', '.join(choices) or 'none'}"


@contextmanager
def section(key: str) -> Iterator[None]:
    """Complete the keys of errors raised within a section."""
    try:
        yield
    except SettingError as error:
        raise SettingError(f"{key}.{error.key}".rstrip("."), error.problem) from error.__cause__


def from_tree(cls: type[S], tree: dict[str, Any]) -> S:
    hints = get_type_hints(cls)
    defaults = {field.name: field.default for field in fields(cls)}
    values = {}
    for key, value in tree.items():
        with section(key):
            if key not in defaults:
                owner = f" of {cls.name}" if issubclass(cls, Component) else ""
                raise SettingError("", f"no such setting{owner}; {nearest(key, defaults)}")
            values[key] = _convert(hints[key], value, defaults[key])
    for key, default in defaults.items():
        if default is MISSING and key not in values:
            raise SettingError(key, "must be set")
    return cls(**values)


def to_tree(value: Any) -> Any:
    if isinstance(value, tuple):
        return [to_tree(item) for item in value]
    if not isinstance(value, Settings):
        return value
    named = {"name": value.name} if isinstance(value, Component) else {}
    return named | {field.name: to_tree(getattr(value, field.name)) for field in fields(value)}


def _convert(hint: Any, value: Any, default: Any) -> Any:
    if hint in CATALOG:
        settings = dict(value) if isinstance(value, dict) else {"name": value}
        return from_tree(_pick(hint, settings.pop("name", getattr(default, "name", None))), settings)
    if isinstance(hint, type) and issubclass(hint, Settings):
        if not isinstance(value, dict):
            keys = ", ".join(field.name for field in fields(hint))
            raise SettingError("", f"must hold settings ({keys}), not {reprlib.repr(value)}")
        return from_tree(hint, value)
    return _leaf(hint, value)


def _pick(family: type[Component], name: object) -> type[Component]:
    members = {member.name: member for member in CATALOG[family]}
    if not isinstance(name, str):
        raise SettingError("", f"needs a name; {nearest('', members)}")
    if canonical_name(name) not in members:
        hint = nearest(canonical_name(name), members)
        raise SettingError("", f"no {family.__name__.lower()} is called {reprlib.repr(name)}; {hint}")
    return members[canonical_name(name)]


def _leaf(hint: Any, value: Any) -> Any:
    readings = [value]
    if isinstance(value, str):
        readings.append(None if canonical_name(value) in ("none", "null") else canonical_name(value))
    for reading in readings:
        with suppress(ValidationError):
            return _adapter(hint).validate_python(reading)
    raise SettingError("", f"must be {_describe(hint)}, not {reprlib.repr(value)}")


@cache
def _adapter(hint: Any) -> TypeAdapter[Any]:
    return TypeAdapter(hint, config=ConfigDict(allow_inf_nan=False))


def _describe(hint: Any) -> str:
    origin = get_origin(hint)
    if origin in (Union, UnionType):
        return " or ".join(map(_describe, get_args(hint)))
    if origin is Literal:
        return " or ".join(map(str, get_args(hint)))
    return "a list such as [1, 2]" if origin is tuple else TYPE_NAMES.get(hint, str(hint))
