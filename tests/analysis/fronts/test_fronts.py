import math
import statistics

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from analysis.errors import InputError
from analysis.fronts.floors import with_floors
from analysis.fronts.from_table import table_front
from analysis.fronts.front import SYNTHETIC_NOTE, non_dominated, study_front
from analysis.verdicts.front_chances import hypervolume

GOALS = ["tmr", "fpd"]


def row(config, tmr, fpd, seed=0, **others):
    usual = {"cell": config, "role": "final", "status": "finished", "dataset": "validation"}
    ids = {"config": config, "trial": f"{config}-{seed}", "seed": seed, "postprocess": "none"}
    return usual | ids | {"tmr": tmr, "fpd": fpd} | others


def front_of(*rows, dataset=None, **options):
    return study_front(pd.DataFrame(rows), GOALS, dataset, **options)


def members(front):
    return set(front.members["label"])


@given(st.lists(st.booleans(), min_size=1, max_size=5), st.data())
def test_non_dominated_agrees_with_a_plain_loop(higher, data):
    value = st.sampled_from([0.0, 1.0, 2.0, 3.0, -1.5, math.inf, -math.inf, math.nan])
    rows = data.draw(st.lists(st.tuples(*[value] * len(higher)), max_size=20))
    gains = [[v if up else -v for v, up in zip(r, higher, strict=True)] for r in rows]

    def beats(a, b):
        return a != b and all(x >= y for x, y in zip(a, b, strict=True))

    expected = [not any(map(math.isnan, g)) and not any(beats(o, g) for o in gains) for g in gains]
    assert non_dominated(np.reshape(rows, (-1, len(higher))), higher).tolist() == expected


def test_a_front_holds_confirmed_configurations_and_no_search_trial():
    tmrs = [0.70, 0.72, 0.77]
    front = front_of(
        row("A", 0.99, 0.01, seed=9, role="search"),
        *(row("A", tmr, 0.5, seed) for seed, tmr in enumerate(tmrs)),
        row("lucky", 0.9, 0.1, role="search"),
        row("B", 0.8, 0.4, role="candidate"),
        row("stopped", 0.9, 0.1, status="stopped"),
        row("failed", None, None, status="failed"),
    )
    a, b = front.points.to_dict("records")
    assert (a["role"], a["seeds"], a["on_front"], b["on_front"]) == ("final", 3, False, True)
    assert a["tmr"] == pytest.approx(statistics.mean(tmrs))
    assert a["tmr_seed_std"] == pytest.approx(statistics.stdev(tmrs))
    assert math.isnan(b["tmr_seed_std"])


def test_means_that_differ_only_by_rounding_are_tied():
    rows = [row("A", tmr, 0.3, seed) for seed, tmr in enumerate([0.1, 0.2])]
    rows += [row("B", tmr, 0.2, seed) for seed, tmr in enumerate([0.15, 0.15])]
    front = front_of(*rows)
    assert front.points["tmr"].nunique() == 2 and members(front) == {"B"}


def floors_of(*rows):
    table = pd.DataFrame(rows).assign(baseline="Base", tmr_floor=0.9)
    return with_floors(table.assign(min_tmr=0.99))


def test_final_runs_are_held_to_the_baselines_runs_on_the_same_seeds():
    table = floors_of(
        row("Base", 0.9, 0.5, seed=1000, role="search"),
        *(row("Base", tmr, 0.5, seed) for seed, tmr in enumerate([0.7, 0.5, 0.3])),
        *(row("Easy seeds", tmr, 0.4, seed) for seed, tmr in enumerate([0.6, 0.4])),
        *(row("Same", tmr, 0.3, seed) for seed, tmr in enumerate([0.7, 0.5, 0.3])),
    )
    points = study_front(table, GOALS).points.set_index("label")
    assert points["min_tmr"].tolist() == pytest.approx([0.45, 0.54, 0.45])
    assert points["below_floor"].tolist() == [False, True, False]
    assert table.at[0, "min_tmr"] == 0.99, "a search trial keeps the floor of search trials"


def test_a_group_below_its_floor_takes_a_configuration_off_the_front():
    table = floors_of(row("Base", 0.8, 0.5), row("Wreck", 0.79, 0.1))
    front = study_front(
        with_floors(table, {("validation", "Wreck", "Wreck", "none"): ["F"]}), GOALS
    )
    assert members(front) == {"Base"} and "Wreck is below the floor for F." in front.notes


def test_a_test_set_never_chooses_the_front():
    front = front_of(
        row("A", 0.8, 0.2),
        row("B", 0.7, 0.3),
        row("untested", 0.9, 0.5),
        row("A", 0.5, 0.9, dataset="rfw", false_matches=12),
        row("B", 0.9, 0.1, dataset="rfw", false_matches=12),
        row("Old", 1.0, 0.0, dataset="rfw", role="reference", false_matches=12),
        dataset="RFW",
    )
    assert members(front) == {"A"}
    assert front.points["tmr"].tolist() == [0.5, 0.9, 1.0]
    for words in ("chosen on validation", "1 of the front's 2", "12 false matches"):
        assert words in " ".join(front.notes)


def test_without_validation_the_shown_set_chooses_and_says_so():
    front = front_of(
        row("A", 0.8, 0.2, dataset="rfw"),
        row("B", 0.7, 0.3, dataset="rfw"),
        row("Old", 1.0, 0.5, dataset="rfw", role="reference"),
    )
    assert (front.dataset, members(front)) == ("rfw", {"A", "Old"})
    assert "no validation" in front.notes[0]


def test_a_model_below_the_floor_is_off_the_front_and_pushes_nothing_off():
    front = front_of(
        row("fair but bad", 0.6, 0.1, min_tmr=0.7),
        row("no floor", 0.5, 0.2, min_tmr=None),
        row("at the floor", 0.7, 0.4, min_tmr=0.7),
    )
    assert members(front) == {"no floor", "at the floor"}
    assert front.points["below_floor"].tolist() == [True, False, False]


def test_one_undefined_seed_keeps_a_configuration_off():
    front = front_of(row("A", 0.9, 0.1), row("A", 0.9, None, seed=1), row("B", 0.7, 0.3))
    assert members(front) == {"B"}
    assert "'fpd' is undefined on validation in at least one run: A." in front.notes[0]


def test_a_configuration_of_two_cells_counts_once():
    rows = [row("x", 0.8, 0.2, seed, cell=cell) for cell in "AB" for seed in (0, 1)]
    front = front_of(*rows)
    assert front.points["seeds"].tolist() == [2, 2]
    assert front.members["label"].tolist() == ["A = B"]


def test_search_trials_are_named_by_the_settings_that_vary_in_their_cell():
    shared = {"cell": "A", "role": "search", "pair_loss": "descon"}
    front = front_of(
        row("1", 0.8, 0.3, **shared, **{"optimizer.lr": 0.01234, "pair_loss.k": 125}),
        row("2", 0.7, 0.2, **shared, **{"optimizer.lr": 0.1, "pair_loss.k": None}),
        row("3", 0.9, 0.1, cell="A"),
        of_search=True,
    )
    assert members(front) == {"A: lr=0.012, k=125", "A: lr=0.1"}


def test_synthetic_validation_marks_a_real_test_set_too():
    front = front_of(
        row("A", 0.8, 0.2, synthetic=True),
        row("A", 0.8, 0.2, synthetic=False, dataset="rfw"),
        dataset="rfw",
    )
    assert SYNTHETIC_NOTE in front.notes
    assert front.points["synthetic"].all()


def test_a_plain_table_averages_seeds_but_never_settings():
    table = pd.DataFrame(
        {
            "Method": ["A"] * 4 + ["B"] * 2,
            "lr": [0.1, 0.1, 0.2, 0.2, 0.1, 0.1],
            "minutes": [10, 11, 12, 13, 14, 15],
            "log": list("uvwxyz"),
            "Seed": [0, 1] * 3,
            "TMR": [0.7, 0.8, 0.5, 0.6, 0.9, 0.9],
            "fpd": [0.2, 0.4, 0.1, 0.1, 0.6, 0.8],
        }
    )
    points = table_front(table, GOALS).points
    assert points["label"].tolist() == ["A: lr=0.1", "A: lr=0.2", "B"]
    assert points["tmr"].tolist() == pytest.approx([0.75, 0.55, 0.9])
    assert points["on_front"].all()
    assert members(table_front(table, GOALS, tmr_floor=0.8)) == {"A: lr=0.1", "B"}
    with pytest.raises(InputError, match="'A' has seed 0 twice"):
        table_front(table[["Method", "Seed", "TMR", "fpd"]], GOALS)


def test_a_plain_table_without_seeds_keeps_every_row_and_honours_data_sets():
    table = pd.DataFrame(
        [
            ("A", "r50", "Validation", 0.8, 0.2),
            ("A", "r100", "Validation", 0.7, 0.3),
            ("A", "r100", "rfw", 0.9, 0.1),
            ("A", "r50", "rfw", 0.6, 0.4),
        ],
        columns=["system", "config", "dataset", "tmr", "fpd"],
    )
    front = table_front(table, GOALS, "rfw")
    assert front.members[["label", "tmr"]].values.tolist() == [["A: r50", 0.6]]


def test_a_direction_is_never_guessed():
    table = pd.DataFrame({"name": ["A", "B"], "mean": [97, 98], "FMR/African": [0.2, 0.1]})
    with pytest.raises(InputError, match="--maximize 'mean'"):
        table_front(table, ["mean", "fmr/african"])
    for direction, expected in [("maximize", {"B"}), ("minimize", {"A", "B"})]:
        front = table_front(table, ["mean", "fmr/african"], **{direction: ["Mean"]})
        assert members(front) == expected


def test_rows_that_are_no_results_never_take_the_front():
    table = pd.DataFrame({"name": ["A", "B", "Total"], "tmr": [0.7, np.inf, 1.5], "fpd": 0.2})
    with pytest.raises(InputError, match="'Total' seems to sum up"):
        table_front(table, GOALS)
    assert members(table_front(table[:2].assign(fnd="0.1 ± 0.02"), GOALS)) == {"A"}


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


def test_the_spread_of_accuracy_over_seeds_is_not_that_between_groups():
    rows = [row("A", 0.8, 0.2, s, accuracy=0.95 + s / 1000, accuracy_std=0.02) for s in range(3)]
    (point,) = study_front(pd.DataFrame(rows), ["accuracy", "fpd"]).points.to_dict("records")
    assert (point["accuracy_seed_std"], point["accuracy_std"]) == pytest.approx((0.001, 0.02))
    paper = pd.DataFrame([{"accuracy": 0.9, "accuracy_std": 0.02, "tmr": 0.8, "tmr_std": 0.01}])
    (point,) = table_front(paper, ["accuracy", "tmr"]).points.to_dict("records")
    assert math.isnan(point["accuracy_seed_std"]) and point["tmr_seed_std"] == 0.01


def test_candidates_whose_settings_round_alike_have_names_of_their_own():
    rows = (
        row(f"c{weight}", 0.8, 0.4, cell="A", role=role, **{"pair_loss.weight": weight})
        for weight, role in ((1.0, "final"), (0.521, "candidate"), (0.524, "candidate"))
    )
    assert list(front_of(*rows).points["label"]) == ["A", "A: weight=0.521", "A: weight=0.524"]
