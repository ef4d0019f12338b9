"""The front of a table, which has no evidence behind it."""

import numpy as np
import pandas as pd
import pytest

from analysis.fronts.from_table import table_front
from analysis.fronts.front import SYNTHETIC_NOTE, study_front
from analysis.io.tables import read_table
from analysis.report.pareto.figure import front_picture
from analysis.report.pareto.layout import Layout
from analysis.report.pareto.points import figure_points
from analysis.report.pareto.save import save_front
from tests.analysis.report.support import lines, print_faults

CELLS = ["ArcFace", r"$\cost_$", "_hidden", "</script><b>x"]
GOALS = ["fpd", "tmr"]


def study(trials_per_cell):
    random = np.random.default_rng(0)
    rows = []
    for cell in CELLS:
        for index in range(trials_per_cell):
            config = {"cell": cell, "config": f"{cell}{index}", "optimizer.lr": random.random()}
            runs = [("search", 9, "validation")]
            if index == 0:
                runs += [("final", s, name) for s in range(3) for name in ("validation", "rfw")]
            tmr, fpd = random.normal([0.75, 0.4], [0.03, 0.08])
            rows += [
                config
                | {"role": role, "seed": seed, "dataset": name, "trial": f"{cell}{index}-{seed}"}
                | {"tmr": random.normal(tmr, 0.004), "fpd": random.normal(fpd, 0.01)}
                for role, seed, name in runs
            ]
    return pd.DataFrame(rows).assign(
        status="finished", min_tmr=0.68, target_fmr=1e-3, synthetic=True, baseline="ArcFace"
    )


def drawn(front, **options):
    picture = front_picture(front, figure_points(front), **options)
    assert print_faults(picture.figure) == []
    return picture.figure.axes[0], picture.caption


def names_in(axes):
    return {line for text in axes.texts for line in text.get_text().split("\n")}


@pytest.mark.parametrize("width", [2.5, 3.25, 6.875])
def test_every_cell_is_named_and_the_figure_has_its_width(width):
    axes, caption = drawn(study_front(study(5), GOALS, "rfw"), width=width)
    assert names_in(axes) == set(CELLS) and axes.figure.get_figwidth() == width
    assert axes.get_ylabel() == "TMR (%) at FMR 1e-3, higher is better"
    assert "baseline: ArcFace" in [text.get_text() for text in axes.figure.legends[0].get_texts()]
    assert SYNTHETIC_NOTE in caption and axes.figure.get_suptitle() == "Synthetic data"


def test_the_checks_for_print_see_each_kind_of_fault():
    axes, _ = drawn(study_front(study(1), GOALS))
    first, second, third = axes.texts[:3]
    first.set(position=second.get_position(), ha=second.get_ha())
    third.set(fontsize=6.9, x=50)
    axes.set_ylim(top=101)
    kinds = {fault.partition(":")[0] for fault in print_faults(axes.figure)}
    assert kinds >= {"overlap", "too small", "cut", "out of range"}


def test_the_published_table_is_labelled_in_full(real_data):
    table = read_table(real_data / "papers" / "descon_rfw_iresnet50.csv")
    axes, _ = drawn(table_front(table, GOALS))
    assert names_in(axes) == set(table["method"])


def test_the_step_line_claims_nothing_that_no_member_reaches():
    table = pd.DataFrame({"name": list("ABC"), "fpd": [0.4, 0.2, 0.5], "tmr": [0.8, 0.7, 0.6]})
    axes, _ = drawn(table_front(table, GOALS))
    assert lines(axes, "front")[0] == [[0.2, 0.7], [0.4, 0.7], [0.4, 0.8]]


@pytest.mark.parametrize("best", [1, 100])
def test_axes_stop_at_the_ends_of_a_measure_in_a_table_s_own_units(best):
    table = pd.DataFrame({"name": list("AB"), "fpd": [0, 1], "tmr": [0.9 * best, best]})
    axes, _ = drawn(table_front(table, GOALS))
    assert axes.get_xlim() == (0, 1) and axes.get_ylim()[1] == best


def test_a_study_s_seed_deviations_are_never_drawn_as_if_they_were_intervals():
    axes, caption = drawn(study_front(study(2).assign(tmr_low=0.5, tmr_high=0.9), GOALS))
    assert lines(axes, "bar") == [] and "may be chance" in caption


def test_a_table_s_own_spread_is_drawn_and_called_no_test():
    table = pd.DataFrame({"name": list("AB"), "fpd": [0.4, 0.2], "tmr": [0.75, 0.5]})
    axes, caption = drawn(table_front(table.assign(tmr_std=0.125), GOALS))
    assert sorted(lines(axes, "bar")) == [
        [[0.2, 0.375], [0.2, 0.625]],
        [[0.4, 0.625], [0.4, 0.875]],
    ]
    assert "no test" in caption


def test_a_collapsed_model_is_shown_without_flattening_the_rest():
    results = study(1)
    results.loc[results["cell"] == "_hidden", ["tmr", "fpd"]] = [0.004, 0.01]
    axes, _ = drawn(study_front(results, GOALS))
    assert axes.get_ylim()[0] > 60 and sum(map(len, lines(axes, "points"))) == 4
    assert "_hidden (TMR 0.400)" in names_in(axes)


def layout_of(tmr, tmr_margins):
    """A baseline, a model just below it, and one with this TMR that misses the floor."""
    rows = pd.DataFrame({"fpd": [0.4, 0.3, 0.2], "tmr": [0.75, 0.745, tmr]}).assign(
        role="final",
        method=list("ABC"),
        is_baseline=[True, False, False],
        below_floor=[False, False, True],
        on_front=False,
        fpd_shift=0,
        tmr_shift=0,
        fpd_margin=0.1,
        tmr_margin=tmr_margins,
    )
    return Layout(rows, GOALS, 1)


def test_the_scale_spans_the_typical_interval_of_all_points_even_far_ones():
    layout = layout_of(0.1, [np.nan, 0.001, 0.059])
    assert layout.is_far[2] and np.ptp(layout.limits[:, 1]) > 2 * 3


@pytest.mark.parametrize("tmr", [0.6, 0.65, 0.67, 0.68, 0.69, 0.7])
def test_a_model_is_called_far_below_the_scale_only_if_it_is(tmr):
    layout = layout_of(tmr, 0.06)
    if layout.is_far[2]:
        assert 100 * tmr <= layout.limits[0, 1]
    else:
        assert layout.places[2, 1] == pytest.approx(100 * tmr) and layout.has_bars[2]
    assert layout.is_far[2] or tmr > 0.6


@pytest.mark.parametrize("suffix", [".svg", ".html", ".csv"])
def test_one_objective_an_unmeasured_one_and_nothing_at_all_can_be_saved(tmp_path, suffix):
    results, path = study(2), tmp_path / f"front{suffix}"
    for front in [
        study_front(results, ["tmr"]),
        study_front(results, ["tmr", "accuracy"]),
        study_front(results.assign(status="failed"), GOALS),
        study_front(results.iloc[:0], GOALS, "validation"),
    ]:
        save_front(front, path)
        text = path.read_text(encoding="utf-8")
        assert "synthetic" in text.lower() or front.points.empty
        path.unlink()


def test_the_pdf_embeds_truetype_and_has_its_caption_beside_it(tmp_path):
    save_front(study_front(study(1), GOALS), tmp_path / "front.pdf")
    content = (tmp_path / "front.pdf").read_bytes()
    assert b"/FontFile2" in content and b"/Type3" not in content
    assert b"/MediaBox [ 0 0 234 " in content
    assert SYNTHETIC_NOTE in (tmp_path / "front.caption.txt").read_text(encoding="utf-8")
    assert (tmp_path / "front.caption.tex").read_text(encoding="utf-8").startswith(r"\caption{True")


def test_the_page_is_whole_and_escapes_names(tmp_path):
    save_front(study_front(study(2), GOALS), tmp_path / "front.html")
    page = (tmp_path / "front.html").read_text(encoding="utf-8")
    assert "<script" not in page and CELLS[-1] not in page
    assert "&lt;b&gt;x" in page and "optimizer.lr: " in page and SYNTHETIC_NOTE in page
