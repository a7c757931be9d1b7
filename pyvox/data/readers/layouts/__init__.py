"""The layouts. Each module has `matches(folder)`, which is cheap, and `scan(folder)`."""

from pathlib import Path

from pyvox.data.readers.folder import COLOR, Folder
from pyvox.data.readers.layouts import (
    deepvideomvs,
    hypersim,
    nerfstudio,
    redwood,
    replica,
    scannet,
    sevenscenes,
    stray,
    tum,
)
from pyvox.data.readers.scan import Scan, no_poses
from pyvox.errors import InputError

# Those with the most telling files come first.
_MODULES = {
    "stray": stray,
    "nerfstudio": nerfstudio,
    "hypersim": hypersim,
    "tum": tum,
    "replica": replica,
    "scannet": scannet,
    "7scenes": sevenscenes,
    "deepvideomvs": deepvideomvs,
    "redwood": redwood,
}
LAYOUTS = tuple(_MODULES)


def _recognised(folder: Folder) -> str | None:
    return next((name for name, module in _MODULES.items() if module.matches(folder)), None)


def is_scan(path: str | Path) -> bool:
    """Whether a folder itself is laid out as a recording. Its files are not opened."""
    return _recognised(Folder(Path(path).expanduser())) is not None


def find(path: Path, layout: str | None) -> tuple[Path, Scan]:
    """The recording at `path`, or the only one directly inside it, as an archive unpacks."""
    if layout is not None and layout not in LAYOUTS:
        raise InputError(f"layout must be one of {', '.join(LAYOUTS)}; got {layout!r}")
    if path.name.lower() == "transforms.json" and path.is_file():
        path, layout = path.parent, layout or "nerfstudio"
    if not path.is_dir():
        cause = "is a file; give the recording's folder, unpacked" if path.exists() else "does not exist"
        raise InputError(f"{path} {cause}")
    # Absolute, because pixels are read later, perhaps from another working directory.
    folder = Folder(path.absolute())
    if not _recognised(folder):
        folder = _only_scan_in(folder, layout)
    return folder.path, _MODULES[layout or _recognised(folder) or ""].scan(folder)


def _only_scan_in(folder: Folder, layout: str | None) -> Folder:
    inside = [child for child in folder.matching("(?!__macosx$).*") if child.is_dir() and is_scan(child)]
    if len(inside) == 1:
        return Folder(inside[0])
    if inside:
        raise InputError(f"{folder.path} holds {len(inside)} recordings; choose one, such as {inside[0]}")
    if layout:  # Its reader says what is missing.
        return folder
    holders = [folder, *(folder / name for name in ("images", "image", "color", "rgb"))]
    if any(holder.matching(rf".*(?:{COLOR}|\.mp4|\.mov|\.mkv|\.bag)") for holder in holders):
        raise no_poses(folder.path, f"its layout is unknown (known: {', '.join(LAYOUTS)})")
    raise InputError(f"{folder.path} has an unknown layout; pyvox reads {', '.join(LAYOUTS)}")
