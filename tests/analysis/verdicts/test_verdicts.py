"""What a study concludes, and what it flags."""

from dataclasses import replace

import pytest

from analysis.results.claims import Claim
from analysis.results.study_summary import CellSummary
from analysis.verdicts.analyse import analyse
from analysis.verdicts.flags import unequal_effort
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
        "Fairer": replace(uneven, impostor=[0, 0], mated=[2.6, 4.5]),
        "Levelled": replace(uneven, mated=[2.6, 2.6]),
    }
    sets = {name: People(seed, 2, 70, 3) for seed, name in enumerate(["validation", "test"])}
    objectives = ["tmr", "fpd", "fnd"]
    return SimulatedStudy(methods, sets, "Base", objectives=objectives, fmr=0.02).findings()


@pytest.mark.slow
def test_a_planted_gain_and_a_planted_loss_are_found_and_said(findings):
    rows = findings.comparisons.set_index(["dataset", "label", "metric"]).loc["test"]
    assert set(rows.loc["Same", "verdict"]) == {"not distinguishable"}
    assert rows.at[("Fairer", "fpd"), "verdict"] == "better"
    assert rows.at[("Levelled", "tmr"), "verdict"] == "worse"
    # Three claims on FPD. The rest are two more objectives and four group rates for each cell.
    assert rows.groupby("family")["comparisons"].unique().map(list).to_dict() == {
        "declared": [3],
        "exploratory": [6, 12],
    }
    assert rows.at[("Levelled", "fnmr/B"), "verdict"] == "worse"
    text = " ".join(findings.conclusion)
    assert "On test, against Base, Fairer is better in" in text and "On validation" not in text
    assert "On test, Same, Levelled are not distinguishable from Base in FPD." in text
    fnd = findings.estimates.set_index(["dataset", "label", "metric"]).at[
        ("test", "Fairer", "fnd"), "value"
    ]
    assert f"FND is {fnd:#.3g} against" in text and "worst group's FNMR is" in text


@pytest.mark.slow
def test_a_gap_that_closes_because_the_best_group_got_worse_is_levelled_down(findings):
    rows = findings.comparisons.set_index(["dataset", "label", "metric"]).loc["test"]
    harm, floor, *_ = rows.at[("Levelled", "fnd"), "flags"]
    assert rows.at[("Levelled", "fnd"), "verdict"] == "levelled down"
    assert harm.startswith("B is recognised worse") and floor == "It is below the TMR floor for B."
    assert rows.at[("Fairer", "fpd"), "flags"] == []


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "sentence"),
    [
        ({"seeds": [0]}, "With one seed, no method can be told from its baseline"),
        ({"seeds": [0], "cells": 1}, "nothing is compared"),
        ({"seeds": []}, "No final run has finished"),
        ({"seeds": [0], "groups": 1, "objectives": ["tmr"]}, "so it has no fairness measures"),
    ],
)
def test_a_study_that_cannot_conclude_says_why(options, sentence):
    found = simulated_study(**{"cells": 2, "identities": 12} | options).findings()
    assert sentence in " ".join([*found.conclusion, *found.warnings])


@pytest.mark.slow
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

    summary = found.study.model_copy(deep=True)
    summary.datasets["lfw"].groups = ["all"]
    sentences = analyse(summary, study.results(), study.files.__getitem__).conclusion
    assert any(
        sentence.startswith("Claims in FPD are judged on validation") for sentence in sentences
    )


@pytest.mark.slow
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


@pytest.mark.slow
def test_without_validation_each_test_set_has_its_own_floor():
    sets = {name: People(seed, 2, 40, 3) for seed, name in enumerate(["easy", "hard"])}
    study = SimulatedStudy(dict.fromkeys("AB", method(groups=2)), sets, "A", [0, 1], fmr=0.05)
    results = study.results()
    results.loc[(results["cell"] == "A") & (results["dataset"] == "hard"), "tmr"] *= 2
    found = analyse(study.summary(), results, study.files.__getitem__)
    assert found.comparisons.groupby("dataset")["below_floor"].any().to_dict() == {
        "easy": False,
        "hard": True,
    }


@pytest.fixture(scope="module")
def postprocessed():
    methods = dict.fromkeys(["Base", "Mine", "Theirs"], method(1.0, groups=2, seed_noise=0.01))
    sets = {"test": People(0, 2, 70, 3)}
    return SimulatedStudy(methods, sets, "Base", range(5), postprocess=["score_norm"], fmr=0.02)


@pytest.mark.slow
def test_post_processing_is_compared_like_with_like(postprocessed):
    found = postprocessed.findings()
    rows = found.comparisons.query("metric == 'fpd'").set_index("label")
    assert rows.loc["Base + score_norm", ["baseline", "verdict"]].tolist() == ["Base", "better"]
    mine = rows.loc["Mine + score_norm", ["baseline", "verdict"]].tolist()
    assert mine == ["Base + score_norm", "not distinguishable"]
    assert "Mine + score_norm" not in " ".join(found.conclusion[:-1])


@pytest.mark.slow
def test_nothing_exploratory_widens_a_declared_interval(postprocessed):
    claim = Claim(cell="Mine", against="Theirs", metric="fpd", dataset="test")
    results, read = postprocessed.results(), postprocessed.files.__getitem__
    summary = postprocessed.summary().model_copy(update={"claims": [claim]})
    wide = summary.model_copy(update={"objectives": ["tmr", "fpd", "fnd", "eer"]})
    few, many = (
        analyse(each, rows, read).comparisons
        for each, rows in [(summary, results.query("postprocess == 'none'")), (wide, results)]
    )
    assert len(many) > 2 * len(few) and (few["family"] == "declared").sum() == 1
    columns = ["label", "baseline", "low", "high", "comparisons"]
    assert few.loc[0, columns].tolist() == many.loc[0, columns].tolist()
    assert few.loc[0, ["baseline", "comparisons"]].tolist() == ["Theirs", 1]


@pytest.mark.slow
def test_a_loss_keeps_its_caveats_and_other_hardware_is_one():
    methods = {"Base": method(0, groups=2), "Worse": method(1.2, groups=2)}
    study = SimulatedStudy(methods, {"test": People(0, 2, 70, 3)}, "Base", [0, 1, 2, 3], fmr=0.02)
    summary = study.summary()
    summary.cells["Base"].hardware, summary.cells["Worse"].hardware = ["1 x A"], ["2 x A"]
    (sentence,) = (
        each
        for each in analyse(summary, study.results(), study.files.__getitem__).conclusion
        if "worse in FPD" in each
    )
    assert "Unequal workers, device or precision: 2 x A against 1 x A." in sentence


@pytest.mark.slow
def test_a_threshold_that_misses_its_fmr_on_a_test_set_is_in_the_conclusion():
    study = simulated_study(cells=1, identities=20, seeds=[0])
    summary, results = study.summary(), study.results()
    reached = results.loc[results["dataset"] == "unseen", "deployed_fmr"].item()
    for target, is_said in ((reached, False), (reached / 1.7, True)):
        summary.datasets["validation"].fmr = target
        text = " ".join(analyse(summary, results, study.files.__getitem__).conclusion)
        assert ("on validation gives" in text) == is_said


@pytest.mark.slow
def test_the_baselines_floor_does_not_spoil_a_gain_over_a_poorer_rival():
    methods = {
        "Base": method(0, 4.0, groups=2),
        "Middling": method(0, 3.0, groups=2),
        "Poor": method(0, 2.0, groups=2),
    }
    study = SimulatedStudy(methods, {"test": People(0, 2, 70, 3)}, "Base", fmr=0.02)
    claim = Claim(cell="Middling", against="Poor", metric="fnmr/A", dataset="test")
    summary = study.summary().model_copy(update={"claims": [claim]})
    results = study.results().assign(min_tmr=0.0)
    row = analyse(summary, results, study.files.get).comparisons.iloc[0]
    assert (row["baseline"], row["below_floor"], row["verdict"]) == ("Poor", True, "better")


@pytest.mark.slow
def test_what_could_be_missed_is_said_for_the_least_and_most_sensitive_claim(findings):
    rows = findings.comparisons.query("family == 'declared' and verdict == 'not distinguishable'")
    least, most = sorted(rows["detectable"])
    assert f"below {least:.2g} to {most:.2g}, depending on" in " ".join(findings.conclusion)
