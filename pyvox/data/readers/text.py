"""Numbers in text files."""

import csv
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pyvox.data.readers.limits import MAX_TEXT_BYTES
from pyvox.errors import InputError

SEPARATORS = " \t,;"
_TO_SPACES = str.maketrans(',;"', "   ")
_COMMENT = re.compile(r"(?:^|[\s,;])#.*")
_WINDOWS_NAN = re.compile(r"[-+]?(?:1\.#(?:INF|IND|QNAN)\d*|nan\(ind\))")


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path} is larger than the limit for text files, {MAX_TEXT_BYTES >> 20} MiB")
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8")
    return text


def lines(path: Path) -> Iterator[tuple[str, str]]:
    """("file, line n", content) of each line that is neither blank nor a comment."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        content = (_COMMENT.sub("", line) if "#" in line else line).rstrip().rstrip(SEPARATORS)
        if content:
            yield f"{path}, line {number}", content


def number(word: Any, where: object) -> float:
    try:
        return float(word)
    except (TypeError, ValueError, OverflowError):
        if _WINDOWS_NAN.fullmatch(str(word)):
            return math.nan
        raise InputError(f"{where}: {str(word)[:40]!r} is not a number") from None


def numbers(content: str, where: str, *counts: int) -> list[float]:
    """The numbers on a line, which must be one of `counts` many, if any are given."""
    values = [number(word, where) for word in content.translate(_TO_SPACES).split()]
    if counts and len(values) not in counts:
        raise InputError(
            f"{where}: expected {counts[0]} numbers, with decimal points, but found {len(values)}"
        )
    return values


def table(path: Path, columns: int) -> np.ndarray:
    """[N,columns], a row a line."""
    return np.array([numbers(content, where, columns) for where, content in lines(path)]).reshape(-1, columns)


def matrix(path: Path, *sides: int) -> np.ndarray:
    """A file that holds one square matrix, row by row."""
    values = [value for where, content in lines(path) for value in numbers(content, where)]
    for side in sides:
        if len(values) == side * side:
            return np.reshape(values, (side, side))
    raise InputError(f"{path} must hold a {sides[0]}×{sides[0]} matrix, but has {len(values)} numbers")


def records(path: Path, *required: str) -> list[tuple[str, dict[str, str]]]:
    """("file, line n", cells by lower-case column name) for each row of a table with a header."""
    found = list(lines(path))
    if not found:
        return []
    delimiter = max(",\t;", key=found[0][1].count)
    try:
        header, *rows = (
            next(csv.reader([content], delimiter=delimiter, skipinitialspace=True)) for _, content in found
        )
    except csv.Error as error:
        raise InputError(f"{path} is not a table: {error}") from None
    columns = [name.strip().lower() for name in header]
    if missing := [name for name in required if name not in columns]:
        raise InputError(f"{found[0][0]}: the header lacks the columns {', '.join(missing)}")
    result = []
    for (where, _), row in zip(found[1:], rows, strict=True):
        if len(row) > len(columns):
            raise InputError(f"{where}: {len(row)} values for {len(columns)} columns")
        result.append(
            (where, dict.fromkeys(columns, "") | dict(zip(columns, map(str.strip, row), strict=False)))
        )
    return result


def json_object(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise InputError(f"{path} must hold a JSON object")
    return value


def field(record: dict[str, Any], key: str, where: object) -> float:
    """A finite number that a JSON object or a table's row must have."""
    if record.get(key) in (None, ""):
        raise InputError(f"{where}: {key} is missing")
    value = number(record[key], f"{where}, {key}")
    if not math.isfinite(value):
        raise InputError(f"{where}: {key} is {value}")
    return value


def positive(record: dict[str, Any], key: str, where: object, default: float | None = None) -> float:
    """A field that must be above 0, and may be absent if it has a default."""
    value = default if default and key not in record else field(record, key, where)
    if value <= 0:
        raise InputError(f"{where}: {key} must be positive")
    return value


def array(value: Any, where: object) -> np.ndarray:
    """Nested lists of numbers, with NaN for null."""
    try:
        return np.array(value, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{where} must be an array of numbers") from None
