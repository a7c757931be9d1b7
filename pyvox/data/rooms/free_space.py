"""Where in a room a camera can be."""

import numpy as np
from scipy import ndimage

from pyvox.data.rooms.dice import Dice
from pyvox.data.rooms.plan import contains
from pyvox.data.rooms.room import Room

CELL = 0.1
MARGIN = 0.28  # Between cell centres; the true gap may be less by a cell's diagonal.
HEADROOM = 0.15


class FreeSpace:
    """A floor map of the connected places that are clear of every solid between two heights."""

    def __init__(self, room: Room, low: float, high: float) -> None:
        self.outlines = room.outlines
        corners = np.concatenate(room.outlines)
        self.origin = corners.min(0) - 0.5
        self._x, self._y = self.origin.tolist()
        shape = np.ceil((corners.max(0) + 0.5 - self.origin) / CELL).astype(int)
        cells = ((_covered_points(room.solids, low - HEADROOM, high + HEADROOM) - self.origin) / CELL).astype(
            int
        )
        empty = np.ones(shape, bool)
        empty[tuple(cells.clip(0, shape - 1).T)] = False
        self._clearance = ndimage.distance_transform_edt(empty) * CELL
        regions, _ = ndimage.label(self._clearance > MARGIN)
        # Walls are closed, so the region that covers most of the main room's box is indoors, unless it
        # reaches the map's edge.
        (x0, y0), (x1, y1) = (self._cell(*pick(room.outlines[0], 0)) for pick in (np.min, np.max))
        votes = np.bincount(regions[x0:x1, y0:y1].ravel(), minlength=regions.max() + 1)
        votes[[0, *np.unique(regions[[0, -1]]), *np.unique(regions[:, [0, -1]])]] = -1
        self._free = regions == votes.argmax()
        self._cells = np.argwhere(self._free)

    def clearance(self, x: float, y: float) -> float:
        return self._clearance[self._cell(x, y)]

    def is_free(self, x: float, y: float) -> bool:
        i, j = self._cell(x, y)
        return 0 <= i < self._free.shape[0] and 0 <= j < self._free.shape[1] and self._free[i, j]

    def space_at(self, x: float, y: float) -> int:
        """Which room of the plan a point is in, or -1."""
        return next((index for index, outline in enumerate(self.outlines) if contains(outline, x, y)), -1)

    def sample(self, dice: Dice, stay: float = 1.0) -> tuple[float, float]:
        """A free place. With chance `stay` it is sought in the main room."""
        for _ in range(8 if dice.chance(stay) else 1):
            i, j = self._cells[dice.count(0, len(self._cells) - 1)].tolist()
            spot = self._x + (i + 0.5) * CELL, self._y + (j + 0.5) * CELL
            if contains(self.outlines[0], *spot):
                break
        return spot

    def wander(self, dice: Dice, length: float, stay: float) -> np.ndarray:
        """[N,2] a smooth line through distant free places, `length` metres long if there is any room."""
        from skimage.graph import MCP_Geometric

        search = MCP_Geometric(np.where(self._free, 1 + 0.5 / (self._clearance + 1e-3) ** 2, -1))
        cells = [self._cell(*self.sample(dice, stay))]
        for _ in range(4 + int(4 * length)):
            goals = [self._cell(*self.sample(dice, stay)) for _ in range(3)]
            goal = max(goals, key=lambda cell: abs(cell[0] - cells[-1][0]) + abs(cell[1] - cells[-1][1]))
            search.find_costs([cells[-1]], [goal])
            cells += search.traceback(goal)[1:]
            if len(cells) * CELL > 1.2 * length + 0.5:
                break
        line = (np.array(cells) + 0.5) * CELL + self.origin
        smooth = ndimage.uniform_filter1d(line, 5, axis=0, mode="nearest")
        return np.where(
            self._free[tuple(((smooth - self.origin) / CELL).astype(int).T)][:, None], smooth, line
        )

    def _cell(self, x: float, y: float) -> tuple[int, int]:
        return int((x - self._x) / CELL), int((y - self._y) / CELL)


def _covered_points(solids: np.ndarray, low: float, high: float) -> np.ndarray:
    """[N,2] points, less than a cell apart, over the floor outlines of the solids between two heights."""
    edges = solids[:, 3:12].reshape(-1, 3, 3) * solids[:, 12:15, None]
    reach = np.abs(edges[..., 2]).sum(1)
    within = (solids[:, 2] + reach > low) & (solids[:, 2] - reach < high)
    centres, edges = solids[within, :2], edges[within, :, :2]
    # Each outline is bounded by a rectangle along the solid's longest edge as seen from above.
    lengths = np.linalg.norm(edges, axis=2)
    along = edges[np.arange(len(edges)), lengths.argmax(1)] / lengths.max(1, keepdims=True)
    axes = np.stack([along, along[:, ::-1] * (-1, 1)], 1)
    half = np.abs(axes @ edges.transpose(0, 2, 1)).sum(2)
    counts = np.ceil(2 * half / (0.7 * CELL)).astype(int) + 1
    totals = counts.prod(1)
    owner = np.repeat(np.arange(len(edges)), totals)
    row, column = np.divmod(np.arange(len(owner)) - (totals.cumsum() - totals)[owner], counts[owner, 1])
    steps = axes * (2 * half / (counts - 1))[..., None]
    first = centres - (axes * half[..., None]).sum(1)
    return first[owner] + row[:, None] * steps[owner, 0] + column[:, None] * steps[owner, 1]
