"""Real findings from simulated scores."""

import numpy as np

from analysis.verdicts.analyse import analyse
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


def crowded_findings(identities=30, seeds=(0, 1, 2)):
    """Forty cells: ArcFace, DeSCon at five samplings and six K, and MvCoM at nine alphas."""
    methods, factors = {"ArcFace": method(0.9)}, {"ArcFace": {}}
    samplings = {
        "all": 0.1,
        "within_group": 0.5,
        "hard": 0.9,
        "semi_hard": 1,
        "multi_similarity": 0.6,
    }
    for sampling, strength in samplings.items():
        for step, k in enumerate([2, 4, 8, 16, 32, 64], 1):
            name, way = f"DeSCon, sampling={sampling}, k={k}", strength * step / 6
            methods[name] = method(0.9 * (1 - way), 3.25 - way**3 * (0.2 + (strength == 1) * 0.5))
            factors[name] = {"pair_loss.sampling": sampling, "pair_loss.k": str(k)}
    for alpha in range(1, 10):
        name = f"MvCoM, alpha=0.{alpha}"
        methods[name] = method(0.9 - 0.02 * alpha, 3.35 - 0.01 * (alpha - 5) ** 2)
        factors[name] = {"meta.alpha": f"0.{alpha}"}
    sets = {name: People(n, 4, identities, 4) for n, name in enumerate(["validation", "unseen"])}
    study = SimulatedStudy(methods, sets, "ArcFace", seeds, factors=factors)
    summary = study.summary()
    for name, cell in summary.cells.items():
        cell.variant = name.partition(",")[0]
    return analyse(summary, study.results(), study.files.__getitem__)
