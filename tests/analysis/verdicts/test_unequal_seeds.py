"""Adaptive seeds and failed runs leave cells with unequal seeds. Like is still set against like."""

import pandas as pd
import pytest

from analysis.fronts.front import study_front
from analysis.report.pareto.figure import front_picture
from analysis.report.pareto.points import figure_points
from analysis.report.tables.main_table import main_table
from analysis.report.tables.verdict_tables import front_table
from analysis.report.view import make_views
from analysis.verdicts.analyse import analyse
from analysis.verdicts.headline import headline
from testbed.simulated_study import SimulatedStudy
from testbed.simulation import People
from tests.analysis.report.support import lines
from tests.analysis.simulated import method

GOALS = ["fpd", "tmr"]


def results_of(runs):
    """From each cell's FPD and TMR by seed."""
    return pd.DataFrame(
        {
            "cell": cell,
            "config": cell,
            "seed": seed,
            "trial": f"{cell}{seed}",
            "fpd": fpd,
            "tmr": tmr,
        }
        for cell, by_seed in runs.items()
        for seed, (fpd, tmr) in by_seed.items()
    ).assign(role="final", status="finished", dataset="validation", baseline="Base")


@pytest.mark.parametrize("last", [(0.2, 0.9), (0.8, 0.5)])
def test_the_luck_of_a_seed_that_a_cell_lacks_does_not_decide_the_front(last):
    base = {0: (0.5, 0.7), 1: (0.5, 0.7), 2: last}
    better, worse = (dict.fromkeys((0, 1), point) for point in ((0.49, 0.71), (0.51, 0.69)))
    for other, members in ((better, ["Other"]), (worse, ["Base"])):
        front = study_front(results_of({"Base": base, "Other": other}), GOALS)
        assert list(front.members["label"]) == members
        assert front.points.set_index("label").loc["Other", GOALS].tolist() == list(other[0])
        assert "Seeds are unequal, so the front places Other by" in " ".join(front.notes)


def test_a_seed_that_only_the_cell_has_does_not_decide_it_either():
    base = {0: (0.5, 0.7), 1: (0.5, 0.7)}
    other = {0: (0.51, 0.69), 1: (0.51, 0.69), 2: (0.2, 0.9)}
    front = study_front(results_of({"Base": base, "Other": other}), GOALS)
    assert list(front.members["label"]) == ["Base"]


def test_a_cell_moves_with_a_baseline_that_moves():
    base = {0: (0.5, 0.7), 1: (0.5, 0.7), 2: (0.3, 0.8)}
    middle, child = (dict.fromkeys((0, 1), point) for point in ((0.4, 0.71), (0.38, 0.72)))
    results = results_of({"Base": base, "Middle": middle, "Child": child})
    results.loc[results["cell"] == "Child", "baseline"] = "Middle"
    assert list(study_front(results, GOALS).members["label"]) == ["Child"]


def test_two_cells_with_one_configuration_stand_together():
    base = {0: (0.5, 0.7), 1: (0.5, 0.7), 2: (0.3, 0.8)}
    own = {0: (0.4, 0.6), 1: (0.4, 0.6), 2: (0.1, 0.7)}
    results = results_of({"Base": base, "A": own, "B": {seed: own[seed] for seed in (0, 1)}})
    front = study_front(
        results.replace({"config": {"B": "A"}, "trial": {"B0": "A0", "B1": "A1"}}), GOALS
    )
    assert front.points["on_front"].all() and not front.shifts


@pytest.fixture(scope="module")
def findings():
    """Twin has three of Base's four models, and Fairer three seeds of its own."""
    unsteady = method(0.9, groups=2, seed_noise=0.1)
    methods = {"Base": unsteady, "Twin": unsteady, "Fairer": method(0, 3.6, groups=2)}
    study = SimulatedStudy(methods, {"validation": People(0, 2, 60, 3)}, "Base", range(4))
    results = study.results()
    results = results[
        (results["cell"] != "Twin") & ((results["cell"] == "Base") | (results["seed"] < 3))
    ]
    twin = results.query("cell == 'Base' and seed < 3").assign(cell="Twin", config="Twin")
    return analyse(study.summary(), pd.concat([results, twin], ignore_index=True), study.files.get)


@pytest.mark.slow
def test_a_twin_of_the_baseline_is_drawn_on_it(findings):
    (front,) = findings.fronts
    points = front.points.set_index("label")
    assert abs(points.at["Twin", "fpd"] - points.at["Base", "fpd"]) > 0.005
    pair = study_front(findings.results.query("cell != 'Fairer'"), GOALS)
    assert pair.points["on_front"].all()
    axes = front_picture(pair, figure_points(pair)).figure.axes[0]
    base, twin = (point for line in lines(axes, "points") for point in line)
    assert twin == pytest.approx(base)


@pytest.mark.slow
def test_the_main_table_has_the_baseline_on_a_cells_seeds(findings):
    table = main_table(make_views(findings)[0])
    rows = {row[0].text.rstrip("§"): [entry.text for entry in row[1:]] for row in table.rows}
    (matched,) = [name for name in rows if name.startswith("Base, on the seeds of")]
    assert rows[matched] == rows["Twin"] != rows["Base"]
    assert (table.columns[1].title, rows["Twin"][0], rows["Base"][0]) == ("Seeds", "3", "4")


@pytest.mark.slow
def test_the_table_of_the_front_says_that_it_does_not_go_by_its_means(findings):
    assert "Seeds are unequal" in front_table(make_views(findings)[0]).notes[0]


@pytest.mark.slow
def test_the_headline_gives_the_means_that_were_compared(findings):
    means = findings.results.query("seed < 3").groupby("cell")["fpd"].mean()
    assert f"FPD goes from {means['Base']:.2f} to {means['Fairer']:.2f}" in headline(findings)
    of_all_seeds = findings.results.query("cell == 'Base'")["fpd"].mean()
    assert f"{of_all_seeds:.2f}" != f"{means['Base']:.2f}"
