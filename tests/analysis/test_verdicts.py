"""Differences between methods, and what a study concludes from them."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from analysis.assessment import assess
from analysis.comparisons import unequal_effort
from analysis.conclusion import conclusion
from analysis.differences import paired_difference
from analysis.front_chances import hypervolume
from analysis.fronts import study_front
from analysis.importances import importances_table
from analysis.metrics import METRICS
from analysis.noise_curve import measures_with_noise
from analysis.rates import measure
from analysis.scores import Block, reduce_blocks
from analysis.study_analysis import analyse
from analysis.study_notes import CellNotes
from benchmarks.simulated_study import SimulatedStudy
from benchmarks.simulation import Method, People
from tests.analysis.simulated import method, simulated_study

TMR = METRICS["tmr"]


def gaussian_study(random, seed_noise, identity_noise=1.0, gain=0.0):
    """Values [method, seed] and their replicates, with every source of noise of a real study."""
    count = len(seed_noise)

    def by_identities(*draws):
        shared = identity_noise * random.normal(size=(count, 1, *draws))
        return shared + 0.5 * random.normal(size=(count, 3, *draws))

    values = by_identities() + np.array(seed_noise)[:, None] * random.normal(size=(count, 3))
    values[1] += gain
    return values, values[..., None] + by_identities(150)


def differences_of(values, replicates):
    metric = replace(TMR, bounds=(-np.inf, np.inf))
    return [
        paired_difference(
            values[at] - values[0],
            replicates[at] - replicates[0],
            metric,
            len(values) - 1,
            values[[0, at, *np.delete(range(len(values)), [0, at])]],
        )
        for at in range(1, len(values))
    ]


@pytest.mark.parametrize("identity_noise", [0, 1, 10])
@pytest.mark.parametrize(
    "seed_noise", [[0, 0], [3, 3], [1] * 6, [1, 5, 1, 1], [5, 1, 1, 1], [1, 1, 50]]
)
def test_identical_methods_are_rarely_called_different(seed_noise, identity_noise):
    random = np.random.default_rng(0)
    studies = [
        differences_of(*gaussian_study(random, seed_noise, identity_noise)) for _ in range(600)
    ]
    wrong = [any(each.verdict != "not distinguishable" for each in found) for found in studies]
    # 5%, and two standard errors of this simulation.
    assert np.mean(wrong) <= 0.068


@pytest.mark.parametrize("seed_noise", [[1, 1], [1] * 4])
def test_a_gain_of_the_detectable_size_is_found_about_four_times_in_five(seed_noise):
    random = np.random.default_rng(0)
    sizes = [differences_of(*gaussian_study(random, seed_noise))[0].detectable for _ in range(200)]
    studies = (gaussian_study(random, seed_noise, gain=np.median(sizes)) for _ in range(300))
    found = [differences_of(*study)[0].verdict == "better" for study in studies]
    assert 0.65 < np.mean(found) < 0.92


def test_without_identity_noise_the_interval_is_students_with_bonferronis_level():
    by_seed = np.array([0.05, 0.06, 0.08, 0.055])
    found = paired_difference(by_seed, np.zeros((4, 200)), TMR, comparisons=5)
    expected = stats.ttest_1samp(by_seed, 0).confidence_interval(0.99)
    assert (found.low, found.high, found.verdict) == (*map(pytest.approx, expected), "better")
    assert paired_difference(by_seed, np.zeros((4, 200)), METRICS["fpd"], 5).verdict == "worse"


def test_a_collapsed_run_in_another_cell_erases_no_verdict():
    peers = np.array([[0.80, 0.81, 0.805], [0.85, 0.861, 0.854], [0.9, 0.905, 0.04]])
    alone, together = (
        paired_difference(peers[1] - peers[0], np.zeros((3, 200)), TMR, 1, known)
        for known in (None, peers)
    )
    assert together == alone and alone.verdict == "better"


def test_one_seed_gives_an_interval_but_no_verdict():
    replicates = np.random.default_rng(0).normal(0.3, 0.01, (1, 1000))
    found = paired_difference(np.array([0.3]), replicates, TMR, comparisons=1)
    assert (found.low, found.high) == pytest.approx((0.28, 0.32), abs=2e-3)
    assert found.verdict == "no verdict" and np.isnan(found.detectable)


@pytest.fixture(scope="module")
def findings():
    uneven = Method([0.5, -0.5], [2.6, 4.0], seed_noise=0.01)
    methods = {
        "Base": uneven,
        "Same": uneven,
        "Fairer": replace(uneven, impostor=[0, 0], genuine=[3.2, 4.0]),
        "Levelled": replace(uneven, genuine=[2.6, 2.6]),
    }
    sets = {name: People(seed, 2, 70, 3) for seed, name in enumerate(["validation", "test"])}
    objectives = ["tmr", "fpd", "fnd"]
    return SimulatedStudy(methods, sets, "Base", objectives=objectives, fmr=0.02).findings()


def test_a_planted_gain_and_a_planted_loss_are_found_and_said(findings):
    rows = findings.comparisons.set_index(["dataset", "label", "metric"]).loc["test"]
    assert set(rows.loc["Same", "verdict"]) == {"not distinguishable"}
    assert rows.at[("Fairer", "fpd"), "verdict"] == "better"
    assert rows.at[("Levelled", "tmr"), "verdict"] == "worse"
    assert set(rows["comparisons"]) == {9}
    text = " ".join(findings.conclusion)
    assert "On test, against Base, Fairer is better in" in text and "On validation" not in text
    assert "Nothing else is distinguishable from Base on test." in text


def test_a_gap_that_closes_because_the_best_group_got_worse_is_flagged(findings):
    flags = findings.comparisons.set_index(["dataset", "label", "metric"])["flags"]["test"]
    floor, levelled, *_ = flags["Levelled", "fnd"]
    assert "below the TMR floor" in floor
    assert "FNMR gap closed because the best group got worse: B" in levelled
    assert flags["Fairer", "fpd"] == []


def test_the_front_has_chances_intervals_and_the_noise_curve(findings):
    validation, test = (front.points.set_index("label") for front in findings.fronts)
    assert validation.at["Fairer", "front_chance"] > 0.95
    assert validation.at["Levelled", "front_chance"] < 0.01, "it is below the floor"
    assert test["front_chance"].equals(validation["front_chance"])
    assert ((test["fpd_low"] <= test["fpd"]) & (test["fpd"] < test["fpd_high"])).all()
    curve = findings.fronts[1].noise
    assert curve.iloc[0][["tmr", "fpd"]].tolist() == pytest.approx(
        test.loc["Base", ["tmr", "fpd"]].tolist()
    )
    assert curve["tmr"].is_monotonic_decreasing and curve["fpd"].iloc[-1] < curve["fpd"].iloc[0]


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


def test_unequal_tuning_and_training_are_flagged():
    plain = {"baseline": "a", "variant": None, "factors": {}, "selected": {}, "differences": {}}
    baseline = CellNotes(**plain, searched=[], search_trials=0, total_epochs=30)
    changes = {"optimizer.lr": ("0.1", "searched"), "pair_loss.k": ("none", "searched")}
    changes |= {"sampler": ("random", "mated")}
    cell = CellNotes(
        **plain | {"differences": changes},
        searched=["optimizer.lr", "pair_loss.k"],
        search_trials=24,
        total_epochs=48,
    )
    assert list(unequal_effort(baseline, baseline)) == []
    assert list(unequal_effort(cell, baseline)) == [
        "Unequal tuning: 24 search trials against the baseline's 0.",
        "Unequal tuning: optimizer.lr was searched on one side only.",
        "Unequal training: 48 epochs against the baseline's 30.",
        "Unequal training: sampler is mated against the baseline's random.",
    ]


def test_a_main_effect_is_the_mean_over_matched_cells():
    grid = {f"{a} {b}": {"head": a, "backbone": b} for a, b in itertools.product("xy", "sl")}
    methods = {
        name: method(0.3, 2.4 + (place["backbone"] == "l"), groups=2, seed_noise=0.01)
        for name, place in grid.items()
    }
    study = SimulatedStudy(methods, {"test": People(0, 2, 50, 3)}, factors=grid, objectives=["tmr"])
    found = study.findings()
    means = found.results.groupby("cell")["tmr"].mean()
    effects = found.effects.set_index("factor")
    expected = (means["x l"] + means["y l"] - means["x s"] - means["y s"]) / 2
    assert effects.at["backbone", "difference"] == pytest.approx(expected)
    assert effects["verdict"].to_dict() == {"head": "not distinguishable", "backbone": "better"}
    assert "names no `baseline`" in " ".join(found.conclusion)


def test_a_contrast_has_one_verdict_where_two_cells_share_the_baselines_runs():
    methods = {"x": method(0.9, 3.2, groups=2), "y": method(0.3, 3.2, groups=2)}
    study = SimulatedStudy(methods, {"validation": People(0, 2, 50, 3)}, baseline="x")
    for row, settings in list(zip(study.rows, study.settings, strict=True)):
        if row["cell"] == "x":
            study.rows.append(row | {"cell": "twin"})
            study.settings.append(settings)
    notes = study.notes()
    for name, level in {"twin": "none", "y": "group"}.items():
        place = {"variant": "Other", "factors": {"weighting": level}}
        notes.cells[name] = notes.cells["y"].model_copy(update=place)
    found = analyse(notes, study.results(), study.files.__getitem__)
    columns = ["metric", "difference", "low", "high", "verdict"]
    effects = found.effects.query("factor == 'weighting'")[columns]
    compared = found.comparisons.query("label == 'y'")[columns]
    assert len(effects) == 2 and effects.values.tolist() == compared.values.tolist()


@pytest.mark.parametrize("baseline", ["x", "y"])
def test_a_contrast_has_one_verdict_whichever_table_shows_it(baseline):
    methods = {
        name: method(gap, separation, groups=2)
        for name, gap, separation in [("x", 0.9, 3.2), ("y", 0.5, 3.2), ("z", 0.0, 1.5)]
    }
    factors = {name: {"head": name} for name in methods}
    found = SimulatedStudy(
        methods, {"validation": People(0, 2, 50, 3)}, factors=factors, baseline=baseline
    ).findings()
    effects = found.effects.set_index(["level", "reference", "metric"])
    compared = found.comparisons.set_index(["label", "baseline", "metric"])
    both = effects.index.intersection(compared.index)
    assert len(both) == {"x": 4, "y": 2}[baseline] and len(effects) == 4
    columns = ["difference", "low", "high", "detectable", "verdict", "flags"]
    assert effects.loc[both, columns].values.tolist() == compared.loc[both, columns].values.tolist()
    assert "below the TMR floor" in " ".join(effects.at[("z", "x", "fpd"), "flags"])


def test_importance_goes_to_the_setting_that_matters_once_there_are_enough_trials():
    notes = simulated_study(cells=["A"], seeds=[], search_trials=0).notes()
    notes.cells["A"].searched = ["lr", "k", "sampling"]
    random = np.random.default_rng(0)
    trials = pd.DataFrame({"lr": random.random(60), "sampling": random.choice(["a", "b"], 60)})
    trials["k"] = np.where(trials["sampling"] == "a", random.integers(2, 40, 60), np.nan)
    trials["tmr"] = np.sin(3 * trials["lr"]) + random.normal(0, 0.03, 60)
    trials["fpd"] = random.random(60)
    trials = trials.assign(
        cell="A", role="search", status="finished", dataset="validation", postprocess="none"
    )
    found = importances_table(notes, trials).set_index(["metric", "setting"])
    assert (
        found.at[("tmr", "lr"), "importance"] > 0.95 and found.at[("tmr", "lr"), "explained"] > 0.8
    )
    assert found.at[("fpd", "lr"), "explained"] < 0.1
    assert importances_table(notes, trials[:19]).empty


def test_hypervolume_is_the_share_of_the_unit_box_that_the_front_dominates():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.random((30, 3)), columns=["tmr", "fpd", "fnd"])
    table = table.assign(
        cell=table.index.astype(str),
        config=None,
        trial=table.index,
        role="final",
        status="finished",
        dataset="validation",
    )
    for objectives in (["tmr"], ["tmr", "fpd"], ["tmr", "fpd", "fnd"]):
        gains = (table[objectives] * [1, -1, -1][: len(objectives)] % 1).to_numpy()
        probes = random.random((40_000, 1, len(objectives)))
        share = (gains >= probes).all(axis=2).any(axis=1).mean()
        assert hypervolume(study_front(table, objectives)) == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize(
    ("options", "sentence"),
    [
        ({"seeds": [0]}, "With one seed, no method can be told from its baseline"),
        ({"seeds": [0], "cells": 1}, "nothing is compared"),
        ({"seeds": []}, "No trial has finished"),
        ({"seeds": [0], "groups": 1, "objectives": ["tmr"]}, "so it has no fairness measures"),
    ],
)
def test_a_study_that_cannot_conclude_says_why(options, sentence):
    found = simulated_study(**{"cells": 2, "identities": 12} | options).findings()
    assert sentence in " ".join([*found.conclusion, *found.warnings])


def test_what_a_study_could_not_test_is_not_called_indistinguishable():
    sets = {"validation": People(0, 2, 12, 3), "lfw": People(1, 2, 12, 3)}
    study = simulated_study(
        cells=["Base", "Flaky", "Sound", "Lost"], groups=2, datasets=sets, seeds=[0, 1]
    )
    study.rows[:] = [
        row | {"status": "failed"} if row["cell"] == "Lost" or row["trial"] == "Flaky-1" else row
        for row in study.rows
    ]
    found = study.findings()
    assert set(found.comparisons.query("label == 'Flaky'")["verdict"]) == {"no verdict"}
    text = " ".join(found.conclusion)
    assert "verdicts are missing for Flaky" in text and "No final run finished in Lost" in text

    on_validation = (found.comparisons["dataset"] == "validation") | (
        found.comparisons["metric"] == "tmr"
    )
    sentences = conclusion(found.study, found.comparisons[on_validation], found.fronts[0])
    assert any(sentence.startswith("No test set measures FPD") for sentence in sentences)


@pytest.mark.parametrize("unscored", ["validation", "unseen"])
def test_a_data_set_that_nothing_is_scored_on_yet_has_an_empty_front(unscored):
    study = simulated_study(cells=1, identities=12, seeds=[0])
    results = study.results()
    found = analyse(study.notes(), results[results["dataset"] != unscored], study.files.get)
    assert {f.dataset: len(f.points) for f in found.fronts} == {
        "validation": 1,
        "unseen": 1,
        unscored: 0,
    }
