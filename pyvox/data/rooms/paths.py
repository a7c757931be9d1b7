"""Hand-held camera paths: a track over the free floor, a gaze, and the sway of a hand."""

from collections.abc import Callable
from math import atan2, cos, hypot, pi, radians, remainder, sin, tau

import numpy as np

from pyvox.data.rooms.dice import Dice
from pyvox.data.rooms.free_space import FreeSpace
from pyvox.data.rooms.room import Room

HEIGHT_SWAY = 0.12
DETOURS = [0.0, *(side * 0.35 * step for step in range(1, 10) for side in (1, -1))]

Spot = tuple[float, float]
Gaze = tuple[float, float]  # yaw from +x; pitch above the horizon


class Walker:
    """Someone who carries a camera, moving about `step` metres and at most `turn` radians a frame."""

    def __init__(self, room: Room, dice: Dice, frames: int, step: float) -> None:
        self.room, self.dice, self.frames, self.step = room, dice, frames, step
        self.turn = min(radians(20), radians(75) * step * dice(0.7, 1.4))
        self.height = dice(1.15, 1.7) if dice.chance(0.88) else dice(0.75, 1.15)
        self.free = FreeSpace(room, self.height - HEIGHT_SWAY, self.height + HEIGHT_SWAY)
        self.strides = (step * (1 + 0.35 * self.sway(12))).tolist()

    def sway(self, period: float) -> np.ndarray:
        """A smooth curve within ±1, which takes about `period` frames to swing at a step of 0.1 m."""
        phase = np.arange(self.frames) * (tau * min(self.step, 0.2) / 0.1 / period)
        waves = ((0.55, self.dice(0.4, 0.8)), (0.3, self.dice(1, 1.6)), (0.15, self.dice(2, 3.2)))
        return np.sum([size * np.sin(rate * phase + self.dice(0, tau)) for size, rate in waves], axis=0)

    def orbit(self) -> tuple[list[Spot], list[Gaze]]:
        """Circle a piece of furniture, turning back where the way is blocked."""
        dice, sight = self.dice, self._sight(among=0.6)
        reach, side = dice(1.0, 2.4), dice.sign()
        starts = [self.free.sample(dice) for _ in range(24)]
        x, y = min(starts, key=lambda spot: abs(self._range(spot, sight) - reach) + self._hidden(spot, sight))
        track = []
        for stride in self.strides:
            track.append((x, y))
            inward = atan2(sight[1] - y, sight[0] - x)
            pull = max(-0.5, min(0.8, self._range((x, y), sight) - reach))
            x, y, heading = self._advance(x, y, inward + side * (pi / 2 - pull), stride)
            if side * sin(heading - inward) < -0.1:
                side = -side
        return track, self._follow([self._towards(spot, sight) for spot in track], 1.5 * self.turn)

    def pan(self) -> tuple[list[Spot], list[Gaze]]:
        """Look outward, sweeping round while drifting sideways."""
        dice = self.dice
        x, y = max((self.free.sample(dice) for _ in range(4)), key=lambda spot: self.free.clearance(*spot))
        rate, pace = dice.sign() * self.turn * dice(0.6, 1), dice(0.3, 1)
        yaw = self._towards((x, y), self._sight())[0] - rate * min(self.frames, 16) * dice(0.2, 0.9)
        pitches = dice(-0.5, 0.03) + dice(0.05, 0.45) * self.sway(24)
        track, gazes = [], []
        for stride, pitch in zip(self.strides, pitches.tolist(), strict=True):
            track.append((x, y))
            gazes.append((yaw, pitch))
            # Backing away from what is close keeps the view wide.
            retreat = 0.0 if self.free.is_free(x + 0.7 * cos(yaw), y + 0.7 * sin(yaw)) else 0.9
            x, y, _ = self._advance(x, y, yaw + (pi / 2 + retreat) * (1 if rate > 0 else -1), pace * stride)
            rate = -rate if dice.chance(0.25 * self.step) else rate
            yaw += rate * stride / self.step
        return track, gazes

    def walk(self) -> tuple[list[Spot], list[Gaze]]:
        """Go from room to room, looking roughly ahead."""
        track, ahead = self._route(stay=0.0)
        yaws = np.arctan2(*(ahead - track).T[::-1]) + self.dice(0.1, 0.8) * self.sway(30)
        pitches = self.dice(-0.45, 0.0) + 0.2 * self.sway(24)
        return track.tolist(), self._follow(list(zip(yaws, pitches, strict=True)), self.turn)

    def tour(self) -> tuple[list[Spot], list[Gaze]]:
        """Wander, and look from one piece of furniture to the next, as in scanning a room."""
        dice, track = self.dice, self._route(stay=0.7)[0].tolist()
        gazes: list[Gaze] = []
        sight, patience = self._next_sight(track[0], dice(0, tau)), dice(0, 0.6)
        for spot in track:
            if gazes and (patience < 0 or self._range(spot, sight) < 0.7):
                sight, patience = self._next_sight(spot, gazes[-1][0]), dice(0.5, 1.2)
            patience -= self.step
            gazes.append(self._follow([*gazes[-1:], self._towards(spot, sight)], self.turn)[-1])
        return track, gazes

    def _sight(self, among: float = 1.0) -> list[float]:
        """A point on furniture; the main room's largest pieces come first."""
        return self.room.sights[int(self.dice(0, among) * len(self.room.sights))].tolist()

    def _next_sight(self, spot: Spot, yaw: float) -> list[float]:
        def awkwardness(sight: list[float]) -> float:
            turn = abs(remainder(self._towards(spot, sight)[0] - yaw, tau))
            return abs(turn - 0.8) + 3 * (self._range(spot, sight) < 1.2) + self._hidden(spot, sight)

        x, y, z = min((self._sight() for _ in range(6)), key=awkwardness)
        return [x, y, z + self.dice(-0.3, 0.7)]

    def _hidden(self, spot: Spot, sight: list[float]) -> float:
        return 2.0 * (self.free.space_at(*spot) != self.free.space_at(*sight[:2]))

    @staticmethod
    def _range(spot: Spot, sight: list[float]) -> float:
        return hypot(sight[0] - spot[0], sight[1] - spot[1])

    def _towards(self, spot: Spot, sight: list[float]) -> Gaze:
        pitch = atan2(sight[2] - self.height, max(0.5, self._range(spot, sight)))
        return atan2(sight[1] - spot[1], sight[0] - spot[0]), pitch

    @staticmethod
    def _follow(wanted: list[Gaze], limit: float) -> list[Gaze]:
        """Chase the wanted gaze, turning at most `limit` a frame."""
        gazes = wanted[:1]
        for goal_yaw, goal_pitch in wanted[1:]:
            yaw, pitch = gazes[-1]
            left, up = remainder(goal_yaw - yaw, tau), goal_pitch - pitch
            share = min(0.7, limit / (hypot(left, up) + 1e-9))
            gazes.append((yaw + share * left, pitch + share * up))
        return gazes

    def _advance(self, x: float, y: float, heading: float, stride: float) -> tuple[float, float, float]:
        """One stride in the free direction nearest to `heading`."""
        for detour in DETOURS:
            u, v = stride * cos(heading + detour), stride * sin(heading + detour)
            if self.free.is_free(x + u, y + v) and self.free.is_free(x + u / 2, y + v / 2):
                return x + u, y + v, heading + detour
        return x, y, heading

    def _route(self, stay: float) -> tuple[np.ndarray, np.ndarray]:
        """A position for each frame, and the place a metre further on. `stay` favours the main room."""
        marks = np.cumsum([0, *self.strides[:-1]])
        line = self.free.wander(self.dice, marks[-1] + 1, stay)
        gone = np.cumsum([0, *np.hypot(*np.diff(line, axis=0).T)])
        here, ahead = (
            np.stack([np.interp(marks + lead, gone, axis) for axis in line.T], 1) for lead in (0, 1)
        )
        return here, ahead


PATHS: dict[str, Callable[[Walker], tuple[list[Spot], list[Gaze]]]] = {
    "orbit": Walker.orbit,
    "pan": Walker.pan,
    "walk": Walker.walk,
    "tour": Walker.tour,
}


def plan_poses(room: Room, dice: Dice, frames: int, path: str, step: float) -> np.ndarray:
    """[V,4,4] camera-to-world poses."""
    walker = Walker(room, dice, frames, step)
    track, gazes = PATHS[path](walker)
    unsteady = dice(0.03, 0.14)
    yaw, pitch = np.array(gazes).T + unsteady * np.stack([walker.sway(14), walker.sway(14)])
    roll = (dice.around(0.05) + unsteady * walker.sway(20))[:, None]
    forward = np.stack([np.cos(yaw) * np.cos(pitch), np.sin(yaw) * np.cos(pitch), np.sin(pitch)], 1)
    right = np.stack([np.sin(yaw), -np.cos(yaw), np.zeros(frames)], 1)
    down = np.cross(forward, right)
    poses = np.tile(np.eye(4), (frames, 1, 1))
    poses[:, :3, 0] = np.cos(roll) * right + np.sin(roll) * down
    poses[:, :3, 1] = np.cos(roll) * down - np.sin(roll) * right
    poses[:, :3, 2] = forward
    poses[:, :2, 3] = track
    poses[:, 2, 3] = walker.height + HEIGHT_SWAY * dice(0.2, 1) * walker.sway(24)
    return poses
