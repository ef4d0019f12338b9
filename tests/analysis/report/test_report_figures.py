"""What the report's figures draw, and the reports of studies with little to show."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats

from analysis.measures.histograms import COSINES, Histograms, count_bins
from analysis.report.canvas import drawing
from analysis.report.figures.forest import comparison_figure
from analysis.report.figures.learning_curves import learning_figure
from analysis.report.figures.residual_margins import residual_figure
from analysis.report.figures.response import response_figures
from analysis.report.figures.score_curves import det_figure, tail_figure
from analysis.report.pareto.figure import front_picture
from analysis.report.pareto.points import figure_points
from analysis.report.view import make_views
from analysis.report.write import write_report
from analysis.results.run_links import run_links
from analysis.verdicts.analyse import analyse
from testbed.simulated_study import SimulatedStudy
from testbed.simulation import People
from tests.analysis.report.support import lines, print_faults
from tests.analysis.simulated import method, simulated_findings, simulated_study


@pytest.fixture(scope="module")
def findings():
    return simulated_findings(cells=2, postprocess=["score_norm"], objectives=["tmr", "fpd", "fnd"])


def front_of(findings, postprocess="none", **options):
    front = findings.front_in(["fpd", "tmr"], "unseen")
    return front_picture(front, figure_points(front, findings), postprocess, **options)


@pytest.mark.slow
def test_each_further_objective_is_set_against_accuracy(findings):
    assert findings.axis_pairs == [["fpd", "tmr"], ["fnd", "tmr"]]


@pytest.mark.slow
def test_a_bar_is_the_paired_interval_of_the_measure_that_is_drawn(findings):
    axes = front_of(findings).figure.axes[0]
    rows = findings.standings.query("dataset == 'unseen' and label == 'Method 1'").set_index(
        "metric"
    )
    fpd, tmr = rows.loc["fpd"], rows.loc["tmr"]
    (bar,) = lines(axes, "bar")
    expected = [[fpd.value + side * fpd.margin, 100 * tmr.value] for side in (-1, 1)]
    assert np.array(bar) == pytest.approx(np.array(expected))
    # TMR is tested as it is, so there the margin is the verdict's own. FPD's is not.
    assert tmr.margin == pytest.approx((tmr.high - tmr.low) / 2)
    assert fpd.margin != pytest.approx((fpd.high - fpd.low) / 2)
    seeds = findings.results.query("dataset == 'unseen' and postprocess == 'none'")
    theirs, ours = seeds.pivot(index="cell", columns="seed", values="fpd").to_numpy()
    assert fpd.margin > stats.norm.ppf(0.975) * stats.sem(ours - theirs)


@pytest.mark.slow
@pytest.mark.parametrize("postprocess", ["none", "score_norm"])
def test_each_post_processing_has_a_panel_and_a_front_of_its_own(findings, postprocess):
    picture = front_of(findings, postprocess)
    axes, points = picture.figure.axes[0], findings.fronts[1].points
    own = points.loc[points["postprocess"] == postprocess, ["fpd", "tmr"]].to_numpy() * [1, 100]
    assert sorted(point for line in lines(axes, "points") for point in line) == sorted(own.tolist())
    assert lines(axes, "members")[0]
    assert ("Needs group labels" in picture.caption) == (postprocess != "none")


@pytest.mark.slow
def test_one_seed_draws_no_bar_and_marks_no_verdict():
    picture = front_of(simulated_findings(cells=2, seeds=[0]))
    legend = " ".join(text.get_text() for text in picture.figure.legends[0].get_texts())
    assert lines(picture.figure.axes[0], "bar") == [] and "may be chance" in picture.caption
    assert "better" not in legend and "chance" not in legend


@pytest.mark.slow
def test_a_wide_figure_has_the_noise_curve_which_does_not_set_the_scale():
    findings = simulated_findings(cells=2)
    narrow, wide = (front_of(findings, width=width).figure.axes[0] for width in (3.25, 6.875))
    noise = findings.fronts[1].noise[["fpd", "tmr"]].to_numpy() * [1, 100]
    assert lines(wide, "noise") == [noise.tolist()] and wide.get_ylim() == narrow.get_ylim()


def responses(findings):
    with drawing():
        return dict(response_figures(make_views(findings)[0]))


@pytest.mark.slow
def test_a_setting_that_matters_is_told_from_one_that_does_not():
    study = simulated_study(cells=1, search_trials=16)
    findings = analyse(study.summary(), study.results().assign(min_tmr=0.0), study.files.get)
    weight, k = responses(findings).values()
    assert "TMR falls with it" in weight.caption and "TMR shows no clear trend" in k.caption
    trials = findings.results.query("role == 'search' and dataset == 'validation'")
    assert lines(k.figure.axes[1], "search trial") == [
        trials[["pair_loss.k", "fpd"]].values.tolist()
    ]
    assert print_faults(weight.figure) == print_faults(k.figure) == []


@pytest.mark.slow
def test_few_trials_are_said_to_show_nothing_and_the_pick_is_marked():
    study = simulated_study(cells=1, search_trials=3)
    results = study.results()
    results.loc[results["role"] == "final", "config"] = "Method 0-1"
    picture = responses(analyse(study.summary(), results, study.files.get))["response-pair_loss.k"]
    top, bottom = picture.figure.axes
    assert "3 trials: too few to tell" in top.get_title("left") and "with it" not in picture.caption
    pick = results.query("trial == 'Method 0-1-1000' and dataset == 'validation'")
    assert lines(bottom, "picked by a search") == [pick[["pair_loss.k", "fpd"]].values.tolist()]


@pytest.mark.slow
def test_the_forest_plot_puts_each_interval_beside_its_model(findings):
    view = make_views(findings)[0]
    with drawing():
        panels = comparison_figure(view).figure.axes
    names = [label.get_text().strip("†(!) ") for label in panels[0].get_yticklabels()]
    # The declared measure comes first.
    for axes, metric in zip(panels, ["fpd", "tmr", "fnd"], strict=True):
        bars = [bar.tolist() for group in axes.collections for bar in group.get_segments()]
        rows = findings.comparisons.query(f"dataset == 'unseen' and metric == '{metric}'")
        assert len(rows) == 3
        for row in rows.itertuples():
            scale = 100 if metric == "tmr" else 1
            assert [[scale * end, names.index(row.label)] for end in (row.low, row.high)] in bars


@pytest.mark.slow
def test_every_learning_curve_lies_within_its_panel(findings):
    with drawing():
        panels = learning_figure(make_views(findings)[0]).figure.axes
    for axes in panels:
        points = np.concatenate([line.get_xydata() for line in axes.lines])
        assert len(points) == 2 * 3 * 5
        assert (axes.viewLim.min <= points).all() and (points <= axes.viewLim.max).all()


@pytest.mark.slow
def test_det_curves_and_tails_agree_with_counting_scores(findings):
    impostor, mated = np.random.default_rng(0).normal([[0], [0.4]], 0.12, (2, 5000))
    counts = (count_bins(scores, COSINES)[None] for scores in (impostor, mated))
    histograms = {("unseen", "Method 0"): (Histograms(("all",), COSINES, *counts), 0.25)}
    view = make_views(replace(findings, histograms=histograms))[0]
    rates = [(impostor >= 0.25).mean(), (mated < 0.25).mean()]
    _, dot = det_figure(view).figure.axes[0].lines
    assert dot.get_xydata()[0] / 100 == pytest.approx(rates)
    tails = tail_figure(view).figure.axes[0].lines[:2]
    assert [np.interp(0.25, *line.get_data()) / 100 for line in tails] == pytest.approx(rates)


@pytest.mark.slow
def test_det_dots_show_the_tables_rates_though_the_seeds_thresholds_differ():
    methods = {"Unsteady": method(groups=2, seed_noise=1)}
    study = SimulatedStudy(methods, {"validation": People(0, 2, 60, 3)}, seeds=range(5))
    results = study.results()
    assert np.ptp(results["threshold"]) > 0.03
    for axes, group in zip(
        det_figure(make_views(study.findings())[0]).figure.axes, "AB", strict=True
    ):
        rates = results[[f"fmr/{group}", f"fnmr/{group}"]].mean().tolist()
        assert axes.lines[1].get_xydata()[0] / 100 == pytest.approx(rates, rel=0.03)


def test_residuals_run_from_common_to_rare_and_the_saved_figure_is_whole(tmp_path):
    classes = [("rare", 0.1, 0.06), ("common", 0.9, 0.02)]
    table = pd.DataFrame(
        {"cell": "B", "seed": seed, "variation": variation}
        | {"class": name, "share": share, "residual": residual + 0.02 * seed}
        for variation in ("group", "pose")
        for name, share, residual in classes
        for seed in (0, 1)
    )
    picture = residual_figure(table, ["A", "B"], synthetic=True)
    assert print_faults(picture.figure) == []
    for axes in picture.figure.axes:
        labels = [label.get_text() for label in axes.get_yticklabels()]
        assert labels == ["common\n90.0%", "rare\n10.0%"]
        assert axes.lines[0].get_xydata() == pytest.approx(np.array([[0.03, 0], [0.07, 1]]))
    picture.save([tmp_path / "residuals.png"])
    pixels = np.asarray(Image.open(tmp_path / "residuals.png").convert("L"))
    assert pixels[[0, -1]].min() == pixels[:, [0, -1]].min() == 255


def test_the_residuals_of_sizes_and_angles_are_in_numeric_order():
    shares = {
        "occlusion": {"11": 0.12, "29": 0.1, "none": 0.7, "5": 0.08},
        "pose": {"0": 0.6, "30": 0.2, "-30": 0.15, "-60": 0.05},
    }
    table = pd.DataFrame(
        {"cell": "A", "seed": 0, "variation": variation, "class": name}
        | {"share": share, "residual": share / 10}
        for variation, classes in shares.items()
        for name, share in classes.items()
    )
    occlusion, pose = residual_figure(table, ["A"], synthetic=False).figure.axes
    for axes, order in ((occlusion, "none 5 11 29"), (pose, "-60 -30 0 30")):
        assert [label.get_text().split()[0] for label in axes.get_yticklabels()] == order.split()
    assert occlusion.lines[0].get_xdata().tolist() == pytest.approx([0.07, 0.008, 0.012, 0.01])


@pytest.mark.slow
def test_data_sets_whose_names_look_alike_get_files_of_their_own(findings):
    fronts = [replace(findings.fronts[1], dataset=name) for name in ("RFW", "rfw", "日本", "中国")]
    slugs = [view.slug for view in make_views(replace(findings, fronts=fronts))]
    assert slugs == ["rfw", "rfw-2", "data", "data-4"]


@pytest.mark.slow
@pytest.mark.parametrize("address", [None, "javascript:alert(1)//"])
def test_only_a_web_address_becomes_a_link(findings, address):
    study = findings.study.model_copy(update={"run_url": address})
    assert run_links(findings.study, findings.results) and not run_links(study, findings.results)


@pytest.mark.slow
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
    assert "Fairness is not measured on validation" in page and "Nothing is compared" in page
    assert "det-validation.pdf" in written[0]


@pytest.mark.slow
def test_a_study_with_no_finished_trial_has_a_report(tmp_path):
    study = simulated_study(cells=2, seeds=[0])
    runs = [run.model_copy(update={"error": "out of memory"}) for run in study.runs]
    notes = study.summary().model_copy(update={"runs": runs, "evidence": {}})
    write_report(analyse(notes, study.results().assign(status="failed"), study.files.get), tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "2 runs: out of memory" in page and "No final run has finished" in page
    assert 'id="measures"' not in page and (tmp_path / "pareto.png").exists()


@pytest.mark.slow
def test_a_plug_ins_curve_gets_a_panel_under_its_name(findings):
    first, *others = findings.study.runs
    own = first.model_copy(update={"curves": first.curves | {"head.radius": [3.0, 4.0]}})
    study = findings.study.model_copy(update={"runs": [own, *others]})
    with drawing():
        panels = learning_figure(make_views(replace(findings, study=study))[0]).figure.axes
    (panel,) = (axes for axes in panels if axes.get_title("left") == "head.radius")
    assert [line.get_xydata().tolist() for line in panel.lines] == [[[1, 3], [2, 4]]]
