"""Declared comparisons: against several cells, on a group's rate, and against a damaged model."""

from dataclasses import replace

import pytest

from analysis.results.claims import Claim
from analysis.verdicts.analyse import analyse
from analysis.verdicts.looks import open_claims
from testbed.scenarios import SCENARIOS
from testbed.simulated_study import SimulatedStudy
from testbed.simulation import Method, People
from testbed.world import World


@pytest.fixture(scope="module")
def study():
    unfair, fair = Method([0, 0.9], [3.2, 3.2]), Method([0, 0], [3.2, 2.5])
    cells = {"Base": unfair, "Same": unfair, "Fair": fair, "Wreck": Method([0, 0], [3.2, 0])}
    names = enumerate(["validation", "unseen", "other"])
    return SimulatedStudy(cells, {name: People(n, 2, 60, images=3) for n, name in names}, "Base")


def findings_of(study, *claims, results=None):
    declared = [Claim(cell=a, against=b, metric=m, dataset="unseen") for a, b, m in claims]
    summary = study.summary().model_copy(update={"claims": declared})
    return analyse(summary, study.results() if results is None else results, study.files.get)


@pytest.mark.slow
def test_wrecking_a_group_wins_neither_on_its_own_rate_nor_as_the_rival(study):
    found = findings_of(study, ("Wreck", "Base", "fmr/B"), ("Same", "Wreck", "fpd"))
    own_rate, as_rival = found.comparisons.query("family == 'declared'").itertuples()
    assert own_rate.high < 0 and own_rate.verdict == "levelled down"
    assert as_rival.low > 0 and as_rival.verdict == "no verdict"
    assert "below an accuracy floor" in as_rival.flags[0]
    rows = found.comparisons.query("label == 'Wreck'")
    assert "better" not in set(rows["verdict"])


@pytest.mark.slow
def test_each_rival_has_its_own_sentence_and_is_explored_on_every_set(study):
    found = findings_of(study, ("Same", "Base", "fpd"), ("Same", "Fair", "fpd"))
    text = " ".join(found.conclusion)
    assert "against Fair, Same is worse in FPD" in text
    assert "Same is not distinguishable from Base in FPD" in text
    rows = found.comparisons.query("baseline == 'Fair' and metric == 'fpd'")
    assert sorted(rows["dataset"]) == ["other", "unseen", "validation"]


@pytest.mark.slow
def test_a_claim_between_two_cells_of_one_configuration_says_so(study):
    results = study.results()
    results["config"] = results["config"].mask(results["cell"] == "Same", "Base")
    found = findings_of(study, ("Same", "Base", "fpd"), results=results)
    assert "Same and Base are one configuration, so have no verdict." in found.conclusion


def test_a_claim_stays_open_when_failures_leave_it_one_seed():
    study = World(SCENARIOS["few identities"], 0).study(["gain"], seeds=1)
    claims = study.summary.declared
    assert open_claims(claims, 1, study.finals, study.summary.baselines, [2, 4]) == claims


@pytest.mark.parametrize(("metric", "better"), [("tmr", "same"), ("worst_fnmr", "base")])
def test_a_doubtful_gain_gets_more_seeds_and_the_same_doubtful_loss_does_not(metric, better):
    study = World(SCENARIOS["few identities"], 0).study(["same"])
    for cell, values in (("base", [0.5, 0.5, 0.5]), ("same", [0.498, 0.508, 0.518])):
        runs = study.finals["validation", cell, "none"].by_seed
        for seed, value in enumerate(values):
            runs[seed] = replace(runs[seed], measures=runs[seed].measures | {metric: value})
    sides = [("same", "base"), ("base", "same")]
    claims = [Claim(cell=a, against=b, metric=metric, dataset="test") for a, b in sides]
    found = open_claims(claims, 1, study.finals, study.summary.baselines, [3, 10])
    assert [claim.cell for claim in found] == [better]
