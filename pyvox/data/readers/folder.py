"""Finding a recording's files, whatever their case."""

import os
import re
from functools import cached_property
from pathlib import Path

from pyvox.errors import InputError

COLOR = r"\.(?:png|jpe?g|webp|bmp|ppm|tiff?)"
DEPTH = r"\.(?:png|pgm|tiff?|npy)"
NUMBER = r"(?:[a-z]\w*[_-]|[a-z]*)(\d+)"  # 12, 00012, frame12, cam0_00012


class Folder:
    """A folder's entries by lower-case name, without hidden ones. An absent folder is empty."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._children: dict[str, Folder] = {}

    @cached_property
    def _names(self) -> dict[str, str]:
        try:
            names = sorted(entry.name for entry in os.scandir(self.path))
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            raise InputError(f"{self.path} cannot be listed: {error.strerror}") from None
        return {name.lower(): name for name in names if not name.startswith(".")}

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._names

    def __truediv__(self, name: str) -> "Folder":
        if name not in self._children:
            self._children[name] = Folder(self._entry(name))
        return self._children[name]

    def _entry(self, name: str) -> Path:
        exact = self.path / name
        listed = self._names.get(name.lower(), name)
        return exact if listed == name or exact.exists() else self.path / listed

    def file(self, relative: str) -> Path | None:
        """The file at a path that may have been written on Windows, if it is there."""
        *parents, name = relative.replace("\\", "/").split("/")
        folder = self / "/" if relative.startswith("/") else self
        for parent in parents:
            folder = folder / parent
        return path if os.path.isfile(path := folder._entry(name)) else None  # noqa: PTH113 (never raises)

    def upwards(self, levels: int) -> list["Folder"]:
        """This folder, then those above it."""
        return [self, *map(Folder, self.path.resolve().parents[:levels])]

    def matching(self, pattern: str) -> list[Path]:
        matches = re.compile(pattern).fullmatch
        return [self.path / name for lower, name in self._names.items() if matches(lower)]

    def numbered(self, pattern: str) -> dict[int, Path]:
        """Files by the number that the pattern's group captures."""
        files: dict[int, Path] = {}
        matches = re.compile(pattern).fullmatch
        for lower, name in self._names.items():
            if match := matches(lower):
                path, number = self.path / name, int(match[1])
                if files.setdefault(number, path) is not path:
                    raise InputError(f"{files[number]} and {name} are both frame {number}; remove one")
        return files
