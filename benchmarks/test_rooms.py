"""Generated scans, with the room and its path built anew. Frames a second is the count over the time."""

import pytest

from pyvox.data.rooms import SensorModel, generate_room, generate_scan, scans

ROOMS, FRAMES = 20, 16


@pytest.mark.parametrize("sensor", [None, SensorModel()], ids=["exact", "sensor"])
def test_rooms(compare, sensor):
    def generate():
        generate_room.cache_clear()
        scans._poses.cache_clear()
        for seed in range(ROOMS):
            generate_scan(seed, FRAMES, (128, 160), sensor)

    kind = "with the sensor model" if sensor else "exact"
    compare(f"generate {ROOMS * FRAMES} frames at 128×160 in {ROOMS} new rooms, {kind}", {"pyvox": generate})
