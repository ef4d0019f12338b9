import json

import numpy as np
import pandas as pd
import pytest

from analysis.errors import InputError
from tests.orchestrator.support import command_without, printed

PAIRS = 4000


def audit(*arguments):
    return json.loads(printed("audit", *arguments, "--json"), parse_constant=pytest.fail)


@pytest.fixture
def table():
    """Group B's impostors score higher. Rounding makes many ties."""
    random = np.random.default_rng(0)
    left, mated = random.integers(0, 200, PAIRS), random.random(PAIRS) < 0.3
    right = np.where(mated, left, (left + 2 * random.integers(1, 100, PAIRS)) % 200)
    scores = random.normal(np.where(mated, 60, 20 + 10 * (left % 2)), 12).round(1)
    group = np.array(["[bold]A", "B"])[left % 2]
    return pd.DataFrame(
        {"score": scores, "mated": mated, "group": group, "id1": left, "id2": right}
    )


@pytest.fixture
def saved(tmp_path):
    def saved(table):
        table.to_csv(tmp_path / "scores.csv", index=False)
        return tmp_path / "scores.csv"

    return saved


@pytest.mark.parametrize("model", ["Balanced34", "Global34", "Balanced50", "Global50"])
def test_published_rfw_figures_are_reproduced(real_data, model):
    expected = pd.read_csv(real_data / "scores/rfw_expected.csv", index_col="model").loc[model]
    arguments = real_data / "scores/rfw_scores.csv", "--score", model, "--threshold"
    groups = audit(*arguments, expected["rates_threshold"])["groups"]
    assert len(groups) == 4
    for name, rates in groups.items():
        for rate in ("fmr", "fnmr"):
            assert rates[rate] == pytest.approx(expected[f"{name}_{rate.upper()}"], abs=1e-9)
    found = audit(*arguments, expected["fairness_threshold"])
    for ours, theirs in (("garbe", "GARBE"), ("inequity", "IR"), ("fdr", "FDR")):
        assert found[ours] == pytest.approx(expected[theirs], abs=1e-9)


@pytest.mark.parametrize("fmr", [1e-4, 1e-3, 0.0123, 0.1, 0.5])
def test_thresholds_and_rates_agree_with_bob_measure(table, saved, monkeypatch, fmr):
    # Compiling takes longer than these few scores do.
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    import bob.measure

    impostors, genuines = (table["score"][table["mated"] == kind].to_numpy() for kind in (0, 1))
    threshold = bob.measure.far_threshold(impostors, genuines, fmr)
    found = audit(saved(table), "--fmr", fmr)
    assert found["threshold"] == threshold
    assert (found["fmr"], found["fnmr"]) == bob.measure.farfrr(impostors, genuines, threshold)


def test_json_has_each_groups_counts_and_sees_the_planted_gap(table, saved):
    found = audit(saved(table), "--threshold", 45)
    for name, rows in table.groupby("group"):
        matched, mated = rows["score"] >= 45, rows["mated"]
        counts = [(matched & ~mated).sum(), (~mated).sum(), (~matched & mated).sum(), mated.sum()]
        keys = ("false_matches", "impostors", "false_non_matches", "genuines")
        assert [found["groups"][name][key] for key in keys] == counts
    for name in ("fmr", "tmr", "fpd", "fnd", "garbe", "fdr", "inequity"):
        low, high = found["intervals"][name]
        assert low <= found[name] <= high
    assert found["intervals"]["fpd"][0] > found["fair_levels"]["fpd"]["limit"]
    assert (found["threshold"], found["target_fmr"], found["warnings"]) == (45, None, [])


def test_distances_give_the_same_rates_with_a_threshold_on_their_own_scale(table, saved):
    expected = audit(saved(table), "--fmr", 0.05)
    path = saved(table.assign(score=(200 - table["score"]).round(1)))
    found = audit(path, "--distance", "--fmr", 0.05)
    assert found["threshold"] == pytest.approx(200 - expected["threshold"])
    assert found["groups"] == expected["groups"]
    assert audit(path, "--distance", "--threshold", found["threshold"])["groups"] == found["groups"]


def test_a_bare_file_gets_accuracy_and_the_reasons_for_the_rest(table, saved):
    path = saved(table[["score", "mated"]].assign(fold=np.arange(PAIRS) % 10))
    found = audit(path)
    assert 0.85 < found["accuracy"] < 1 and found["fpd"] is None and found["garbe"] is None
    text = printed("audit", path)
    assert "no groups" in text and "too narrow" in text and "FPD" not in text


def test_what_is_undefined_is_null(table, saved):
    found = audit(saved(table), "--threshold", 1000)
    assert (found["fmr"], found["tmr"], found["fpd"], found["inequity"]) == (0, 0, None, None)
    assert "lies outside the scores" in found["warnings"][0]
    assert audit(saved(table.assign(score=0.5)))["fmr"] == 0


def test_the_terminal_shows_counts_intervals_fair_levels_and_warnings(table, saved):
    found, text = audit(saved(table)), printed("audit", saved(table))
    rows = {line.split()[0]: " ".join(line.split()) for line in text.splitlines()[::-1] if line}
    assert rows["TMR"] == "TMR {:.2%} {:.2%} to {:.2%}".format(
        found["tmr"], *found["intervals"]["tmr"]
    )
    assert "{mean:.3f} (<= {limit:.3f})".format(**found["fair_levels"]["fnd"]) in rows["FND"]
    assert (
        "{false_matches} of {impostors:,}".format(**found["groups"]["[bold]A"]) in rows["[bold]A"]
    )
    assert "would give enough" in rows["Warning:"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--fmr", 0], "between 0 and 1"),
        (["--fmr", "nan"], "between 0 and 1"),
        (["--threshold", "nan"], "finite"),
        (["--fmr", 0.1, "--threshold", 1], "Keep one"),
        ([], "Cannot read .*missing.csv"),
    ],
)
def test_bad_flags_name_their_fix(tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        printed("audit", tmp_path / "missing.csv", *flags)


def test_an_audit_loads_no_training_library(table, saved):
    slow_to_import = ["torch", "ray", "mlflow", "matplotlib", "scipy.optimize", "scipy.special"]
    assert "TMR" in command_without(slow_to_import, "audit", saved(table))
