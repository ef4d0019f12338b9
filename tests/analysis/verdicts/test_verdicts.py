"""What a study concludes, and what it flags."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from analysis.results.study_summary import CellSummary
from analysis.verdicts.analyse import analyse
from analysis.verdicts.comparisons import BELOW_FLOOR, _levelled_down, unequal_effort
from analysis.verdicts.conclusion import conclusion
from orchestrator.outputs.summarise import summarise_study
from testbed.simulated_study import SimulatedStudy
from testbed.simulation import Method, People
from tests.analysis.simulated import method, simulated_study
from tests.orchestrator.support import new_planner, small_study


@pytest.fixture(scope="module")
def findings():
    uneven = Method([0.5, -0.5], [2.6, 4.0], seed_noise=0.01)
    methods = {
        "Base": uneven,
        "Same": uneven,
        "Fairer": replace(uneven, impostor=[0, 0], mated=[3.2, 4.0]),
        "Levelled": replace(uneven, mated=[2.6, 2.6]),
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


def test_unequal_tuning_and_training_are_flagged():
    plain = {"baseline": "a", "variant": None, "factors": {}, "selected": {}, "differences": {}}
    baseline = CellSummary(**plain, searched=[], search_trials=0, total_epochs=30)
    changes = {"optimizer.lr": ("0.1", "searched"), "pair_loss.k": ("none", "searched")}
    changes |= {"sampler": ("random", "mated")}
    cell = CellSummary(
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
    found = analyse(study.summary(), results[results["dataset"] != unscored], study.files.get)
    assert {f.dataset: len(f.points) for f in found.fronts} == {
        "validation": 1,
        "unseen": 1,
        unscored: 0,
    }


@pytest.mark.parametrize(
    ("keys", "flag"),
    [
        ("imbalance.tail: 3", "imbalance.tail is 3 against the baseline's none."),
        ("augment.flip.probability: 1", "augment.flip.probability is 1 against the baseline's 0.5"),
        ("pretrain.head: cosface", "pretrain.head is cosface against the baseline's arcface. Also"),
    ],
)
def test_a_study_files_unequal_training_is_flagged(tmp_path, keys, flag):
    variants = f"variants={{A: {{}}, B: {{{keys}}}}}"
    study = small_study(tmp_path, "pretrain.epochs=1", variants, "baseline=A")
    cells = summarise_study(new_planner(study).plan(), None).cells
    assert f"Unequal training: {flag}" in next(unequal_effort(cells["B"], cells["A"]))


def test_evening_out_fmr_between_a_large_and_a_small_group_is_not_levelling_down():
    def runs(rates):
        measures = {"impostors/A": 40_000, "impostors/B": 10_000}
        return SimpleNamespace(
            first=SimpleNamespace(groups=["A", "B"], measures=measures),
            by_seed={0: None},
            values=lambda column, seeds: np.array([rates[column[-1]]]),
        )

    uneven = runs({"A": 1.2e-3, "B": 2e-4})
    assert not list(_levelled_down(runs({"A": 1e-3, "B": 1e-3}), uneven, "fpd"))
    assert list(_levelled_down(runs({"A": 1.2e-3, "B": 1.2e-3}), uneven, "fpd"))


def test_without_validation_each_test_set_has_its_own_floor():
    methods = {"Base": method(0.9, groups=2), "Even": method(0, groups=2)}
    sets = {name: People(seed, 2, 40, 3) for seed, name in enumerate(["easy", "hard"])}
    study = SimulatedStudy(methods, sets, "Base", seeds=[0, 1], fmr=0.05)
    results = study.results()
    results["min_tmr"] = (results["dataset"] == "hard").astype(float)
    found = analyse(study.summary(), results, study.files.__getitem__).comparisons
    flags = found[found["metric"] == "fpd"].set_index("dataset")["flags"]
    assert BELOW_FLOOR in flags["hard"] and BELOW_FLOOR not in flags["easy"]
