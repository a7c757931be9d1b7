"""Configs are nested frozen dataclasses, read from and written to TOML.

    config = read_config("run.toml", TrainConfig)    # over the class's defaults
    config = read_config("run.toml", preset)         # over an instance: only the keys given change
    write_config("frozen.toml", config)

Fields may be bool, int, float, str, Path, Literal, Enum, tuples, lists, string-keyed dicts, other configs
and unions of these. A ValueError raised by `__post_init__` reaches the user as an InputError.
"""

import dataclasses
import difflib
import enum
import json
import math
import os
import re
import tomllib
import types
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

from pyvox.errors import InputError
from pyvox.files import write_text

Config = TypeVar("Config")

_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "a string", Path: "a path"}


def read_config(path: str | os.PathLike[str], base: type[Config] | Config) -> Config:
    """Read a TOML file over `base`, a config class or an instance of one."""
    try:
        return from_dict(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")), base)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def write_config(path: str | os.PathLike[str], config: object) -> None:
    write_text(path, to_toml(config))


def from_dict(values: Mapping[str, Any], base: type[Config] | Config) -> Config:
    """Build a config from plain values over `base`, a config class or an instance of one."""
    return _build(values, base, "")


def to_dict(value: Any) -> Any:
    """A config as plain dicts, lists and scalars, ready for JSON."""
    if dataclasses.is_dataclass(value):
        return {field.name: to_dict(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: to_dict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_dict(item) for item in value]
    if isinstance(value, enum.Enum):
        return value.value
    return str(value) if isinstance(value, Path) else value


def to_toml(config: object) -> str:
    """A config as TOML. TOML has no null, so fields that are None are left out."""
    return "\n".join(_table_lines(to_dict(config), ())) + "\n"


def differences(old: Any, new: Any, key: str = "") -> list[str]:
    """What changed between two nests of plain values, in words. An absent key counts as None."""
    if old == new:
        return []
    if isinstance(old, dict | None) and isinstance(new, dict | None):
        old, new, prefix = old or {}, new or {}, key and f"{key}."
        return [
            line for name in new | old for line in differences(old.get(name), new.get(name), prefix + name)
        ]
    return [f"{key} was {old!r:.200}, now {new!r:.200}"]


def require_positive(config: object, *names: str) -> None:
    """For `__post_init__`: refuse a field that is not a finite number above 0."""
    for name in names:
        if not 0 < getattr(config, name) < math.inf:
            raise InputError(f"{name} must be above 0, not {getattr(config, name)}")


def _build(values: Mapping[str, Any], base: Any, prefix: str) -> Any:
    kind = base if isinstance(base, type) else type(base)
    fields = {field.name: field for field in dataclasses.fields(kind) if field.init}
    hints = typing.get_type_hints(kind)
    current = {
        name: _default(field) if base is kind else getattr(base, name) for name, field in fields.items()
    }
    for name, value in values.items():
        if name not in fields:
            close = difflib.get_close_matches(name, fields, n=1)
            advice = f"did you mean '{close[0]}'?" if close else f"the keys are {', '.join(fields)}"
            raise InputError(f"unknown key '{prefix}{name}'; {advice}")
        current[name] = _convert(value, hints[name], prefix + name, current[name])
    for name, value in current.items():
        if value is dataclasses.MISSING:
            raise InputError(f"the key '{prefix}{name}' is missing")
    try:
        return kind(**current)
    except ValueError as error:
        raise InputError(f"in [{prefix[:-1]}], {error}" if prefix else str(error)) from error


def _default(field: dataclasses.Field) -> Any:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


def _convert(value: Any, hint: Any, key: str, current: Any = None) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any or (value is None and type(None) in arguments):
        return value
    if origin in (typing.Union, types.UnionType):
        problems = []
        for option in (argument for argument in arguments if argument is not type(None)):
            try:
                return _convert(value, option, key, current)
            except InputError as error:
                problems.append(str(error))
        raise InputError("; or ".join(problems))
    if origin is Literal or isinstance(hint, enum.EnumMeta):
        choices = arguments or tuple(hint)
        for choice in choices:
            if type(value) is type(to_dict(choice)) and value == to_dict(choice):
                return choice
        expected = "one of " + ", ".join(_inline(to_dict(choice)) for choice in choices)
    elif dataclasses.is_dataclass(hint):
        if isinstance(value, Mapping):
            return _build(value, current if type(current) is hint else hint, key + ".")
        expected = "a table"
    elif origin in (dict, Mapping):
        if isinstance(value, Mapping):
            return {name: _convert(item, arguments[1], f"{key}.{name}") for name, item in value.items()}
        expected = "a table"
    elif origin in (tuple, list):
        fixed = origin is tuple and arguments[-1] is not Ellipsis
        if isinstance(value, list | tuple) and (not fixed or len(value) == len(arguments)):
            return origin(
                _convert(v, arguments[i if fixed else 0], f"{key}[{i}]") for i, v in enumerate(value)
            )
        expected = f"a list of {len(arguments)} values" if fixed else "a list"
    else:
        accepted = {float: (int, float), Path: (str,)}.get(hint, (hint,))
        if type(value) in accepted and not (isinstance(value, float) and math.isnan(value)):
            return hint(value)
        expected = _KINDS[hint]
    raise InputError(f"'{key}' must be {expected}, not {_inline(value)}")


def _table_lines(table: dict[str, Any], path: tuple[str, ...]) -> list[str]:
    lines = _assignments({name: value for name, value in table.items() if not isinstance(value, dict)})
    for name, value in table.items():
        if isinstance(value, dict):
            inner = (*path, _key(name))
            lines += ["", f"[{'.'.join(inner)}]", *_table_lines(value, inner)]
    return lines


def _assignments(table: dict[str, Any]) -> list[str]:
    return [f"{_key(name)} = {_inline(value)}" for name, value in table.items() if value is not None]


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _inline(name)


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(_assignments(value)) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_inline, value)) + "]"
    if isinstance(value, bool | str):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return str(value)
