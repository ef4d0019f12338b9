"""What ablated factors and searched settings do."""

import itertools

import numpy as np
import pandas as pd
import pytest

from analysis.verdicts.analyse import analyse
from analysis.verdicts.importances import importances_table
from analysis.verdicts.responses import trend
from testbed.simulated_study import SimulatedStudy
from testbed.simulation import People
from tests.analysis.simulated import method, simulated_study


@pytest.mark.slow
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
    notes = study.summary()
    for name, level in {"twin": "none", "y": "group"}.items():
        place = {"variant": "Other", "factors": {"weighting": level}}
        notes.cells[name] = notes.cells["y"].model_copy(update=place)
    found = analyse(notes, study.results(), study.files.__getitem__)
    columns = ["metric", "difference", "low", "high", "verdict"]
    effects = found.effects.query("factor == 'weighting'")[columns]
    compared = found.comparisons.query("label == 'y' and metric in ('tmr', 'fpd')")[columns]
    compared = compared.sort_values("metric", ascending=False)
    assert len(effects) == 2 and effects.values.tolist() == compared.values.tolist()


@pytest.mark.slow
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
    notes = simulated_study(cells=["A"], seeds=[], search_trials=0).summary()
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


def test_an_effect_over_several_cells_is_flagged_for_their_unequal_training():
    grid = {f"{a} {b}": {"head": a, "backbone": b} for a, b in itertools.product("xy", "sl")}
    methods = dict.fromkeys(grid, method(groups=2))
    study = SimulatedStudy(methods, {"test": People(0, 2, 20, 3)}, factors=grid, objectives=["tmr"])
    notes = study.summary()
    for name in ("y s", "y l"):
        notes.cells[name].total_epochs = 9
    effects = analyse(notes, study.results(), study.files.__getitem__).effects
    assert effects.set_index("factor")["flags"].to_dict() == {
        "head": ["Unequal training: 9 epochs against the other's 5."],
        "backbone": [],
    }


def test_effects_start_at_the_first_ablated_level_though_an_earlier_variant_fixes_another():
    places = {"Fixed": ("Fixed", "hard"), "x": ("Grid", "all"), "y": ("Grid", "hard")}
    methods = {name: method(groups=2) for name in places}
    study = SimulatedStudy(methods, {"test": People(0, 2, 20, 3)}, objectives=["tmr"])
    summary = study.summary()
    for name, (variant, level) in places.items():
        summary.cells[name].variant, summary.cells[name].factors = variant, {"sampling": level}
    effects = analyse(summary, study.results(), study.files.get).effects.set_index("factor")
    assert effects.loc["sampling", ["level", "reference"]].tolist() == ["hard", "all"]


def test_trials_that_ablated_cells_repeat_count_once_in_a_trend():
    def trials(weights_by_cell):
        return pd.DataFrame(
            {"cell": cell, "level": str(weight), "tmr": 1 / weight, "below_floor": False}
            for cell, weights in enumerate(weights_by_cell)
            for weight in weights
        )

    assert trend(trials([[1, 2, 3]] * 4), "tmr").startswith("too few different trials")
    assert "-1.00, 12 trials" in trend(trials(np.arange(1, 13).reshape(4, 3)), "tmr")
    assert "-1.00, 12 trials" in trend(trials([[1, 2, 3] * 4]), "tmr")
