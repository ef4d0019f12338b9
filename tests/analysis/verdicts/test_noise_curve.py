import numpy as np
import pandas as pd
import pytest

from analysis.measures.rates import measure
from analysis.measures.scores import Block, reduce_blocks
from analysis.uncertainty.assessment import assess
from analysis.verdicts.noise_curve import measures_with_noise
from testbed.simulated_study import SimulatedStudy
from testbed.simulation import Method, People


def test_the_noise_curve_is_what_adding_noise_to_the_scores_gives():
    random = np.random.default_rng(0)
    mated = np.arange(6000) % 2 == 0
    scores = [random.normal(0.35 * mated + shift, 0.09) for shift in (0.05, 0, -0.05)]
    deviation = np.concatenate([own[~mated] for own in scores]).std()

    def reduced(strength):
        noisy = [own + strength * deviation * random.normal(size=6000) for own in scores]
        ends = np.arange(6000), np.arange(6000) + ~mated
        return reduce_blocks([Block(g, own, *ends) for g, own in enumerate(noisy)], "ABC", 100)

    clean = assess(reduced(0), 0.005, {}, identified=False)
    for strength in (0.3, 1.3):
        really = pd.DataFrame(measure(reduced(strength), 0.005) for _ in range(60)).mean()
        expected = measures_with_noise(clean, strength)
        for name in ("tmr", "fpd", "fnd", "worst_fnmr"):
            assert expected[name] == pytest.approx(really[name], abs=0.03), (strength, name)


def test_a_method_that_only_adds_noise_is_flagged():
    base = Method([0.6, -0.6], [3.6, 3.6], seed_noise=0)
    # Less even than noise would leave it at this loss of accuracy.
    methods = {"Base": base, "Noisy": Method([0.48, -0.48], [2.2, 2.2], seed_noise=0)}
    study = SimulatedStudy(methods, {"test": People(0, 2, 70, 3)}, "Base", seeds=[0, 1], fmr=0.05)
    flags = study.findings().comparisons.set_index("metric").at["fpd", "flags"]
    assert any("Adding noise to the baseline's scores does as well" in flag for flag in flags)
