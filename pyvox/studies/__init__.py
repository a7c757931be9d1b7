"""The studies. `pyvox study a-b` runs `STUDY` in the module or package `pyvox.studies.a_b`.

`pyvox.studies.runner` shows how to write one.
"""

import importlib
import pkgutil
from typing import TYPE_CHECKING

from pyvox.errors import InputError

if TYPE_CHECKING:
    from pyvox.studies.runner import Study


def find_study(name: str) -> "Study":
    candidates = [module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__)]
    study = _load(name) if name.replace("_", "-") in candidates else None
    if study is None:
        names = [candidate for candidate in candidates if _load(candidate) is not None]
        raise InputError(f"there is no study '{name}'; the studies are {', '.join(names)}")
    return study


def _load(name: str) -> "Study | None":
    return getattr(importlib.import_module(f"{__name__}.{name.replace('-', '_')}"), "STUDY", None)
