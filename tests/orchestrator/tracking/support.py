"""A simulated study of K and lambda, whose front is known."""

import numpy as np

from testbed.simulation import Method, People
from tests.orchestrator.support import by_simulation, small_study


def _trade_off(settings, dataset):
    """Lambda evens out the groups and costs accuracy. K = 16 helps both, and `Poor` is poor."""
    weight, k = settings.get("pair_loss.weight", 0), settings.get("pair_loss.k")
    impostor = np.array([0.6, 0, -0.6]) * (1 - weight) * (0.6 if k == 16 else 1)
    cost = 0.5 * weight + 0.4 * ((k == 2) - (k == 16)) + 2 * (settings["epochs"] == 1)
    return Method(impostor, impostor + 3.2 - cost, seed_noise=0.01)


SIMULATED = by_simulation(_trade_off, People(0, groups=3, identities=40, images=3))


def k_and_lambda(folder, *overrides):
    return small_study(
        folder,
        *overrides,
        variants={
            "Base": {},
            "Mine": {"pair_loss": "descon"},
            "Poor": {"epochs": 1, "pretrain": {"epochs": 1}},
        },
        search={"space": {"pair_loss.k": [2, 8], "pair_loss.weight": [0.25, 0.75]}},
        seeds=[0, 1],
        baseline="Base",
        fmr=0.02,
        tmr_floor=0.5,
    )
