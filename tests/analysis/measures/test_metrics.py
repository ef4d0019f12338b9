import csv
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_curve

from analysis.measures.fairness import accuracy_differentials, differentials, spreads
from analysis.measures.histograms import BINS
from analysis.measures.rates import allowed_false_matches, equal_error_rate, measure, threshold_at
from analysis.measures.scores import Block, reduce_blocks

IMPOSTORS = [0.9, 0.8, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1]


def gini(rates):
    if len(rates) < 2 or not sum(rates):
        return None
    differences = sum(abs(a - b) for a in rates for b in rates)
    return differences / (2 * (len(rates) - 1) * sum(rates))


def scores_of(groups, capacity=10**6, block_size=10**6):
    """`groups` maps each name to its mated and its impostor scores."""
    blocks = [
        Block(group, part, np.zeros(len(part), int), np.full(len(part), right))
        for group, kinds in enumerate(groups.values())
        for right, values in enumerate(kinds)
        for part in np.split(np.array(values), range(block_size, len(values), block_size))
    ]
    return reduce_blocks(blocks, list(groups), capacity)


@pytest.mark.parametrize(
    ("target", "threshold", "reached"),
    [(0.05, math.nextafter(0.9, 1), 0), (0.1, 0.9, 0.1), (0.2, 0.9, 0.1), (0.3, 0.8, 0.3)],
)
def test_threshold_is_the_smallest_impostor_score_within_the_target(target, threshold, reached):
    measures = measure(scores_of({"all": ([0.95], IMPOSTORS)}), target)
    assert (measures["threshold"], measures["fmr"]) == (threshold, reached)


def test_a_genuine_score_at_the_threshold_matches():
    assert measure(scores_of({"all": ([0.8, 0.79], IMPOSTORS)}), 0.3)["tmr"] == 0.5


@pytest.mark.parametrize("score", [-1.0, 0.25, 1.0, np.float32(0.3), np.float32(1.0000001)])
@pytest.mark.parametrize("capacity", [4, 100])
def test_equal_scores_are_all_rejected(score, capacity):
    group = ([score] * 3, [score] * 20)
    measures = measure(scores_of({"a": group, "b": group}, capacity), 0.1)
    assert measures["threshold"] == math.nextafter(score, 2)
    assert (measures["fmr"], measures["tmr"], measures["eer"]) == (0, 0, 0.5)
    assert (measures["fpd"], measures["fnd"]) == (None, 0)


tied_scores = st.lists(st.integers(-8, 8).map(lambda n: n / 8), min_size=1, max_size=40)


@given(
    st.lists(st.tuples(tied_scores, tied_scores), min_size=2, max_size=3),
    st.integers(1, 99),
    st.integers(1, 40),
)
def test_tied_scores_in_blocks_of_any_size_give_the_rates_of_counting(groups, percent, block_size):
    impostors = [score for _, scores in groups for score in scores]
    within_target = [
        candidate
        for candidate in impostors
        if Fraction(sum(s >= candidate for s in impostors), len(impostors)) * 100 <= percent
    ]
    threshold = min(within_target, default=math.nextafter(max(impostors), 2))
    fmrs = [np.mean(np.array(scores) >= threshold) for _, scores in groups]
    fnmrs = [np.mean(np.array(scores) < threshold) for scores, _ in groups]

    scores = scores_of(dict(enumerate(groups)), len(impostors) * percent // 100, block_size)
    measures = measure(scores, percent / 100)
    assert measures["threshold"] == threshold
    assert [measures[f"fmr/{group}"] for group in range(len(groups))] == fmrs
    assert [measures[f"fnmr/{group}"] for group in range(len(groups))] == fnmrs
    assert (measures["worst_fmr"], measures["worst_fnmr"]) == (max(fmrs), max(fnmrs))
    assert (measures["fpd"], measures["fnd"]) == pytest.approx((gini(fmrs), gini(fnmrs)))
    assert measures["tmr"] == pytest.approx(np.mean([s >= threshold for g, _ in groups for s in g]))


def test_a_target_beyond_the_kept_tail_is_refused():
    with pytest.raises(ValueError, match="too short"):
        threshold_at(scores_of({"all": ([0.9], IMPOSTORS)}, capacity=2), 0.3)


@pytest.mark.parametrize(
    ("fmr", "impostors", "allowed"), [(0.29, 100, 29), (1e-3, 11_999, 11), (1e-6, 10**10, 10**4)]
)
def test_allowed_false_matches_round_down_in_decimal(fmr, impostors, allowed):
    assert allowed_false_matches(fmr, impostors) == allowed


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        # didiglobalface-001 in NIST FRVT Part 3, Annex 15: its FMRs, then its FNMRs.
        ([5.012e-4, 3.162e-5, 7.943e-5, 1e-5, 1.995e-4, 1e-5, 1e-5, 1e-5], 0.7742),
        ([0.0033, 0.0052, 0.0011, 0.0021, 0.0050, 0.0031, 0.0011, 0.0036], 0.3085),
        ([5, 5, 10], 0.25),
        ([1, 0, 0, 0], 1),
        ([7, 2, 2, 0], 21 / 33),
        ([7, 2, 1, 1], 19 / 33),
        ([0.2, 0.2], 0),
    ],
)
def test_gini_has_its_known_values(rates, expected):
    assert spreads(np.array(rates))["gini"] == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize("rates", [[], [0.3], [0, 0, 0]])
def test_gini_is_undefined_without_two_groups_or_without_errors(rates):
    assert np.isnan(spreads(np.array(rates))["gini"])


def test_joint_differentials_have_their_published_values():
    # didiglobalface-001 again, as Howard et al. (2022) tabulate it.
    fmr = np.array([5.012e-4, 3.162e-5, 7.943e-5, 1e-5, 1.995e-4, 1e-5, 1e-5, 1e-5])
    fnmr = np.array([0.0033, 0.0052, 0.0011, 0.0021, 0.0050, 0.0031, 0.0011, 0.0036])
    found = differentials(spreads(fmr), spreads(fnmr))
    assert [found["garbe"], found["fdr"]] == pytest.approx([0.5413, 0.9977], abs=5e-5)
    assert found["inequity"] == pytest.approx(15.39, abs=5e-3)
    worst_over_mean = [max(x) / math.prod(x + 1e-5) ** (1 / 8) for x in (fmr, fnmr)]
    assert found["werm"] == pytest.approx(math.sqrt(math.prod(worst_over_mean)))


def test_the_maximum_over_the_geometric_mean_is_taken_of_each_rate_apart():
    found = differentials(spreads(np.array([1e-5, 1e-4, 1e-3])), spreads(np.array([0.3] * 3)))
    assert found["fmr_max_geomean"] == pytest.approx(10) and found["fnmr_max_geomean"] == 1
    assert np.isnan(spreads(np.array([0, 0.1, 0.2]))["max_geomean"])


def test_the_older_measures_use_the_population_deviation():
    found = accuracy_differentials(np.array([99.01, 97.62, 97.20, 97.96]) / 100)
    assert found["accuracy_std"] == pytest.approx(0.0067, abs=5e-5)
    assert found["ser"] == pytest.approx(2.80 / 0.99)


@pytest.mark.parametrize("capacity", [150, 20_000])
def test_tmr_at_other_fmrs_is_exact_within_the_tail_and_close_beyond_it(capacity):
    rng = np.random.default_rng(0)
    mated, impostor = rng.normal(0.3, 0.1, 3000), rng.normal(0, 0.1, 12_000)
    measures = measure(scores_of({"all": (mated, impostor)}, capacity), 0.01)
    expected = [np.mean(mated >= np.sort(impostor)[-count]) for count in (1200, 120, 12, 1)]
    found = [measures[f"tmr@1e-{power}"] for power in (1, 2, 3, 4)]
    assert found[1:] == pytest.approx(expected[1:], abs=1e-12)
    assert found[0] == pytest.approx(expected[0], abs=1e-12 if capacity > 1200 else 2e-3)
    assert "tmr@1e-5" not in measures


def test_a_group_without_impostors_stays_out_of_the_false_positive_differential():
    groups = {"a": ([0.9], [0.8, 0.1]), "b": ([0.9], [0.7, 0.1, 0.1, 0.1]), "c": ([0.2], [])}
    measures = measure(scores_of(groups), 0.4)
    assert measures["fmr/c"] is None
    assert (measures["fpd"], measures["fnd"]) == pytest.approx((1 / 3, 1))


def test_one_group_has_no_fairness_measures():
    measures = measure(scores_of({"all": ([0.95, 0.1], IMPOSTORS)}), 0.3)
    assert [measures[key] for key in ("fpd", "fnd", "worst_fmr", "worst_fnmr")] == [None] * 4


@pytest.mark.parametrize("separation", [0, 0.2, 0.5])
def test_eer_agrees_with_scikit_learn_to_one_histogram_bin(separation):
    rng = np.random.default_rng(0)
    mated, impostor = rng.normal(separation, 0.1, 3000), rng.normal(0, 0.12, 20_000)
    is_mated = np.arange(23_000) < 3000
    fmr, tmr, thresholds = roc_curve(is_mated, np.r_[mated, impostor], drop_intermediate=False)
    crossing = np.abs(fmr - (1 - tmr)).argmin()
    nearby = np.abs(thresholds - thresholds[crossing]) <= 2 / BINS
    rates = (fmr + 1 - tmr)[nearby] / 2

    groups = {"a": (mated[:500], impostor[:9000]), "b": (mated[500:], impostor[9000:])}
    eer = equal_error_rate(scores_of(groups, capacity=5).histograms)
    # Every such rate is a multiple of 1 / 120,000, so whole numbers compare exactly.
    assert round(120_000 * rates.min()) <= round(120_000 * eer) <= round(120_000 * rates.max())


def test_separated_scores_have_no_equal_errors():
    assert equal_error_rate(scores_of({"all": ([0.95, 1.0], IMPOSTORS)}).histograms) == 0


@pytest.mark.parametrize("model", ["Balanced34", "Global34", "Balanced50", "Global50"])
def test_rfw_scores_give_the_published_group_rates(real_data, model):
    def read(name):
        return list(csv.DictReader((real_data / "scores" / name).read_text().splitlines()))

    (published,) = (row for row in read("rfw_expected.csv") if row["model"] == model)
    groups = {}
    for row in read("rfw_scores.csv"):
        groups.setdefault(row["group"], ([], []))[row["same"] == "0"].append(float(row[model]))
    false_matches = round(3000 * sum(float(published[f"{group}_FMR"]) for group in groups))
    measures = measure(scores_of(groups), (false_matches + 0.5) / 12_000)

    for group, (mated, _) in groups.items():
        assert measures[f"fmr/{group}"] == pytest.approx(float(published[f"{group}_FMR"]), abs=1e-9)
        # The published threshold lies below ours, between two impostor scores.
        between = sum(
            float(published["rates_threshold"]) <= s < measures["threshold"] for s in mated
        )
        assert measures[f"fnmr/{group}"] == pytest.approx(
            float(published[f"{group}_FNMR"]) + between / 3000, abs=1e-9
        )
