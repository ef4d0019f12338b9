"""Simulated data sets, each with an unfair baseline and methods whose true effect is known."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from testbed.simulation import Method, People

UNFAIR = Method([0.35, 0.1, -0.1, -0.35], [2.9, 3.2, 3.2, 3.4])
FAIR = Method([0.0] * 4, [3.2] * 4)


@dataclass(frozen=True)
class Scenario:
    """Validation and the test set are two draws of `people`."""

    people: People
    fmr: float
    baseline: Method = UNFAIR

    @cached_property
    def methods(self) -> dict[str, Method]:
        """`gain` evens out the impostor scores, and leaves every group's own DET curve as it was
        at the operating point. `overshoots` goes as far again, and so is exactly as unfair.
        """
        base, tail = self.baseline, -ndtri(self.fmr)
        spread = np.array(base.spread or np.ones(len(base.impostor)))
        # How far the mated scores lie above each group's own threshold.
        margin = np.array(base.mated) - (np.array(base.impostor) + spread * tail)
        gain = replace(base, impostor=0 * margin, mated=margin + tail, spread=None)
        mirror = replace(
            base, impostor=base.impostor[::-1], spread=base.spread and base.spread[::-1]
        )
        shift = np.array(mirror.impostor) + spread[::-1] * tail

        def with_first_group_at(tmr: float) -> Method:
            return replace(gain, mated=[ndtri(tmr) + tail, *gain.mated[1:]])

        return {
            "base": base,
            "gain": gain,
            "unsteady": replace(base, seed_noise=3 * base.seed_noise),
            "overshoots": replace(mirror, mated=margin + shift),
            "damages a group": with_first_group_at(0.7 * ndtr(margin[0])),
            "wrecks a group": with_first_group_at(self.fmr),
        }


SCENARIOS = {
    "few identities": Scenario(People(0, identities=20, images=5), 1e-2),
    "noisy seeds": Scenario(People(0, identities=40), 1e-2, replace(UNFAIR, seed_noise=0.15)),
    "RFW's list": Scenario(People(0, identities=3000, listed=3000), 1e-3),
    "tails differ": Scenario(
        People(0, identities=3000, listed=3000),
        1e-3,
        replace(FAIR, spread=[1.12, 1.04, 0.96, 0.88]),
    ),
    "eight groups, one tiny": Scenario(
        People(0, groups=8, identities=30, images=3, last_identities=6),
        1e-2,
        Method([0.35, 0.25, 0.15, 0.05, -0.05, -0.15, -0.25, -0.35], [3.2] * 8),
    ),
}
