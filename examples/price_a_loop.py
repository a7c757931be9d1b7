"""Hold your own loop to a budget: preview every camera, and render it finely while the budget allows.

python examples/price_a_loop.py                # in work units
python examples/price_a_loop.py prices.json    # in milliseconds, with a table from `pyvox calibrate`
"""

import sys

import torch

import pyvox
from pyvox.ops.work import Work
from pyvox.stream.ledger import Ledger, WorkUnits, work_of
from pyvox.stream.prices import PriceTable

tables = sys.argv[1:]
prices = PriceTable.load(tables[0]).without_overhead() if tables else WorkUnits()

density, color = torch.randn(24, 24, 24) - 2, torch.rand(3, 24, 24, 24)
bounds = torch.tensor([[-2.0, -2, 0], [2, 2, 4]])
poses = torch.eye(4).repeat(10, 1, 1)
poses[:, 0, 3] = torch.linspace(-1, 1, 10)
cameras = pyvox.Cameras([[60.0, 0, 39.5], [0, 60, 31.5], [0, 0, 1]], poses, size=(64, 80))
origins, directions = cameras.rays()


def draw(view, samples):
    return pyvox.render(density, color, bounds, origins[view], directions[view], samples=samples)


# Work depends on shapes alone, so one rehearsal prices every step.
preview, fine = work_of(lambda: draw(0, 16)), work_of(lambda: draw(0, 128))
budget = 10 * prices.price(preview) + 3.5 * prices.price(fine)
ledger = Ledger(budget, steps=10, mandatory=preview, actions={"skip": Work(), "fine": fine}, prices=prices)

refined = []
for view in range(10):
    with ledger.step():  # Raises LedgerError if the block does other work than was reserved.
        image = draw(view, 16)
        wanted = view % 2 == 0 and "fine" in ledger.feasible()
        if ledger.reserve("fine" if wanted else "skip") == "fine":
            image = draw(view, 128)
            refined.append(view)

print(f"Refined views {refined}; spent {ledger.spent:,.2f} of {budget:,.2f} {prices.unit}.")
