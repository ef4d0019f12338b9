"""Real findings from simulated scores."""

import numpy as np

from testbed.simulated_study import SimulatedStudy
from testbed.simulation import Method, People


def method(gap=0.7, separation=3.2, groups=4, **more):
    """`gap` lies between the groups' highest and lowest impostor scores."""
    return Method(np.linspace(gap / 2, -gap / 2, groups), [separation] * groups, **more)


def simulated_study(cells=("ArcFace", "DeSCon", "MvCoM"), groups=4, identities=30, **options):
    """`cells` are names, or how many. Later ones are fairer and less accurate.

    The options are `SimulatedStudy`'s: baseline, seeds, search_trials (in each cell), objectives,
    postprocess, factors, datasets and fmr.
    """
    names = [f"Method {n}" for n in range(cells)] if isinstance(cells, int) else list(cells)
    ways = np.linspace(0, 1, len(names))
    methods = {
        name: method(0.9 * (1 - way), 3.2 - 0.2 * way, groups)
        for name, way in zip(names, ways, strict=True)
    }
    datasets = {
        name: People(seed, groups, identities, images=3)
        for seed, name in enumerate(["validation", "unseen"])
    }
    defaults = {"datasets": datasets, "baseline": names[0]}
    return SimulatedStudy(methods, **(defaults | options))


def simulated_findings(**options):
    return simulated_study(**options).findings()
