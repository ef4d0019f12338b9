"""What the report's figures draw, and the reports of studies with little to show."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from analysis.measures.histograms import COSINES, Histograms, count_bins
from analysis.report.canvas import save
from analysis.report.figures.forest import comparison_figure
from analysis.report.figures.residual_margins import residual_figure
from analysis.report.figures.score_curves import det_figure, tail_figure
from analysis.report.pareto.panel import cell_styles, lay_out
from analysis.report.pareto.with_matplotlib import draw_figure
from analysis.report.run_links import run_links
from analysis.report.view import make_views
from analysis.report.write import write_report
from analysis.verdicts.analyse import analyse
from testbed.simulation import People
from tests.analysis.report.support import lines
from tests.analysis.simulated import simulated_findings, simulated_study


@pytest.fixture(scope="module")
def findings():
    return simulated_findings(cells=2, postprocess=["score_norm"], objectives=["tmr", "fpd", "fnd"])


def drawn(front):
    styles = cell_styles([front])
    return draw_figure(lay_out(front, styles), styles).axes


def test_three_objectives_get_a_panel_for_each_pair(findings):
    titles = [(axes.get_xlabel()[:3], axes.get_ylabel()[:3]) for axes in drawn(findings.fronts[1])]
    assert titles == [("FPD", "TMR"), ("FND", "TMR"), ("FPD", "FND")]


def test_bars_are_intervals_and_post_processed_points_are_tied_and_marked(findings):
    points = findings.fronts[1].points.set_index("label")
    axes = drawn(findings.fronts[1])[0]
    bars = [bar.tolist() for group in axes.collections for bar in group.get_segments()]
    for point in points.itertuples():
        assert [[point.fpd_low, point.tmr], [point.fpd_high, point.tmr]] in bars
        assert [[point.fpd, point.tmr_low], [point.fpd, point.tmr_high]] in bars
    ties = [
        points.loc[[cell, f"{cell} + score_norm"], ["fpd", "tmr"]].to_numpy().tolist()
        for cell in findings.study.cells
    ]
    assert lines(axes, "tie") == ties
    assert lines(axes, "dots") == [[end for _, end in ties]]


def test_the_noise_curve_is_drawn_whole_but_does_not_set_the_scale(findings):
    front = findings.fronts[1]
    noise = front.noise.assign(tmr=np.linspace(front.noise["tmr"].max(), -5, len(front.noise)))
    axes = drawn(replace(front, noise=noise))[0]
    assert lines(axes, "noise") == [noise[["fpd", "tmr"]].to_numpy().tolist()]
    needed = front.points["tmr_high"].max() - front.points["tmr_low"].min()
    assert np.ptp(axes.get_ylim()) < 1.5 * needed


def test_the_interval_of_a_ratio_may_run_off_the_panel(findings):
    points = findings.fronts[1].points.assign(fpd=2.0, fpd_high=[3, 500, np.inf, 4])
    axes = drawn(replace(findings.fronts[1], points=points))[0]
    assert 4 < axes.get_xlim()[1] < 12


def test_search_trials_have_a_figure_of_their_own_and_are_raw():
    findings = simulated_findings(cells=2, search_trials=3, postprocess=["score_norm"])
    confirmed, searched = (
        lay_out(fronts[0], {})[0].rows for fronts in (findings.fronts, findings.search_fronts)
    )
    assert set(confirmed["role"]) == {"final"} and "score_norm" in set(confirmed["postprocess"])
    assert "search" in set(searched["role"]) and set(searched["postprocess"]) == {"none"}


def test_a_poor_model_within_the_scale_is_not_called_off_it(findings):
    points = findings.fronts[1].points.assign(tmr=0.75, tmr_low=0.3)
    points.loc[0, ["tmr", "below_floor"]] = [0.5, True]
    front = replace(findings.fronts[1], points=points)
    assert "off the scale" not in str(lay_out(front, {})[0].notes)


def test_the_forest_plot_puts_each_interval_beside_its_model(findings):
    view = make_views(findings)[0]
    panels = comparison_figure(view).axes
    names = [label.get_text().strip("†* ") for label in panels[0].get_yticklabels()]
    # The declared measure comes first.
    for axes, metric in zip(panels, ["fpd", "tmr", "fnd"], strict=True):
        bars = [bar.tolist() for group in axes.collections for bar in group.get_segments()]
        rows = findings.comparisons.query(f"dataset == 'unseen' and metric == '{metric}'")
        assert len(rows) == 3
        for row in rows.itertuples():
            assert [[end, names.index(row.label)] for end in (row.low, row.high)] in bars


def test_det_curves_and_tails_agree_with_counting_scores(findings):
    impostor, mated = np.random.default_rng(0).normal([[0], [0.4]], 0.12, (2, 5000))
    counts = (count_bins(scores, COSINES)[None] for scores in (impostor, mated))
    histograms = {("unseen", "A"): (Histograms(("all",), COSINES, *counts), 0.25)}
    view = make_views(replace(findings, histograms=histograms))[0]
    rates = [(impostor >= 0.25).mean(), (mated < 0.25).mean()]
    _, dot = det_figure(view).axes[0].lines
    assert 10 ** dot.get_xydata()[0] == pytest.approx(rates)
    tails = tail_figure(view).axes[0].lines[:2]
    assert [10 ** np.interp(0.25, *line.get_data()) for line in tails] == pytest.approx(rates)


def test_residuals_run_from_common_to_rare_and_the_saved_figure_is_whole(tmp_path):
    classes = [("rare", 0.1, 0.06), ("common", 0.9, 0.02)]
    table = pd.DataFrame(
        {"cell": "B", "seed": seed, "variation": variation}
        | {"class": name, "share": share, "residual": residual + 0.02 * seed}
        for variation in ("group", "pose")
        for name, share, residual in classes
        for seed in (0, 1)
    )
    figure = residual_figure(table, ["A", "B"], synthetic=True)
    for axes in figure.axes:
        labels = [label.get_text() for label in axes.get_yticklabels()]
        assert labels == ["common\n90.0%", "rare\n10.0%"]
        assert axes.lines[0].get_xydata() == pytest.approx(np.array([[0.03, 0], [0.07, 1]]))
    save(figure, [tmp_path / "residuals.png"])
    pixels = np.asarray(Image.open(tmp_path / "residuals.png").convert("L"))
    assert pixels[[0, -1]].min() == pixels[:, [0, -1]].min() == 255


def test_data_sets_whose_names_look_alike_get_files_of_their_own(findings):
    fronts = [replace(findings.fronts[1], dataset=name) for name in ("RFW", "rfw", "日本", "中国")]
    slugs = [view.slug for view in make_views(replace(findings, fronts=fronts))]
    assert slugs == ["rfw", "rfw-2", "data", "data-4"]


@pytest.mark.parametrize("address", [None, "javascript:alert(1)//"])
def test_only_a_web_address_becomes_a_link(findings, address):
    study = findings.study.model_copy(update={"run_url": address})
    assert run_links(findings) and not run_links(replace(findings, study=study))


def test_one_run_without_groups_says_what_is_missing_and_is_written_alike_twice(tmp_path):
    datasets = {"validation": People(0, 1, 30, images=3)}
    findings = simulated_findings(
        cells=1, groups=1, seeds=[0], baseline=None, objectives=["tmr"], datasets=datasets
    )
    written = []
    for folder in (tmp_path / "first", tmp_path / "second"):
        write_report(findings, folder)
        written.append({path.name: path.read_bytes() for path in folder.rglob("*.*")})
    assert [name for name, content in written[0].items() if content != written[1][name]] == []
    page = written[0]["report.html"].decode()
    assert "Fairness is not measured on validation" in page and "no cell has a" in page
    assert "det-validation.pdf" in written[0]


def test_a_study_with_no_finished_trial_has_a_report(tmp_path):
    study = simulated_study(cells=2, seeds=[0])
    runs = [run.model_copy(update={"error": "out of memory"}) for run in study.runs]
    notes = study.summary().model_copy(update={"runs": runs, "evidence": {}})
    write_report(analyse(notes, study.results().assign(status="failed"), study.files.get), tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "2 runs: out of memory" in page and "No final run has finished" in page
    assert 'id="measures"' not in page and (tmp_path / "pareto.png").exists()
