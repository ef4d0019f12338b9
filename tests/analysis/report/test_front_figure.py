import json
import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.transforms import Bbox

from analysis.fronts.from_table import table_front
from analysis.fronts.front import SYNTHETIC_NOTE, study_front
from analysis.io.tables import read_table
from analysis.report.pareto.panel import cell_styles, lay_out
from analysis.report.pareto.save import save_fronts
from analysis.report.pareto.with_matplotlib import draw_figure
from tests.analysis.report.support import lines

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
        status="finished", min_tmr=0.68, target_fmr=1e-3, synthetic=True
    )


def rendered(*fronts):
    styles = cell_styles(fronts)
    figure = draw_figure([panel for front in fronts for panel in lay_out(front, styles)], styles)
    figure.canvas.draw()
    return figure


def assert_labels_cover_nothing(axes):
    boxes = [text.get_window_extent() for text in axes.texts]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    for box in boxes:
        assert axes.bbox.contains(*box.min) and axes.bbox.contains(*box.max)
    for line in axes.lines:
        path = axes.transData.transform_path(line.get_path())
        if line.get_linestyle() != "None":
            assert not any(path.intersects_bbox(box, filled=False) for box in boxes)
            continue
        radius = line.get_markersize() / 2 * axes.figure.dpi / 72
        for centre in path.vertices:
            assert not Bbox([centre - radius, centre + radius]).count_overlaps(boxes)


@pytest.mark.parametrize("trials_per_cell", [1, 5, 125])
def test_every_cell_is_labelled_and_no_label_covers_anything(trials_per_cell):
    results = study(trials_per_cell)
    figure = rendered(*(study_front(results, GOALS, name) for name in ("validation", "rfw")))
    for axes in figure.axes:
        assert set(CELLS) <= {text.get_text() for text in axes.texts}
        assert_labels_cover_nothing(axes)
        assert axes.get_ylabel() == "TMR at FMR 1e-3 (higher is better)"
    assert set(CELLS) <= {text.get_text() for text in figure.legends[0].get_texts()}
    assert SYNTHETIC_NOTE in footer(figure)
    floors = [[line[0][1] for line in lines(axes, "floor")] for axes in figure.axes]
    assert floors == [[0.68], []]


def footer(figure):
    return " ".join(text.get_text() for text in figure.texts)


def test_the_published_table_is_labelled_in_full(real_data):
    table = read_table(real_data / "papers" / "descon_rfw_iresnet50.csv")
    (axes,) = rendered(table_front(table, GOALS)).axes
    assert {text.get_text() for text in axes.texts} == set(table["method"])
    assert_labels_cover_nothing(axes)


def test_the_step_line_claims_nothing_that_no_member_reaches():
    table = pd.DataFrame({"name": list("ABC"), "fpd": [0.4, 0.2, 0.5], "tmr": [0.8, 0.7, 0.6]})
    (axes,) = rendered(table_front(table, GOALS)).axes
    assert lines(axes, "front")[0] == [[0.2, 0.7], [0.4, 0.7], [0.4, 0.8]]


def test_intervals_averaged_over_seeds_are_not_drawn_as_the_mean_s():
    front = study_front(study(2).assign(tmr_low=0.5, tmr_high=0.9), GOALS)
    names = [text.get_text() for text in rendered(front).legends[0].get_texts()]
    assert "±1 std over seeds" in names and "95% interval" not in names


def test_a_collapsed_model_is_shown_without_flattening_the_rest():
    results = study(5)
    results.loc[results["config"] == "ArcFace1", ["tmr", "fpd"]] = [0.004, 0.01]
    figure = rendered(study_front(results, GOALS, of_search=True))
    (axes,) = figure.axes
    assert axes.get_ylim()[0] > 0.6
    assert sum(map(len, lines(axes, "points"))) == 20
    assert "as low as 0.004" in footer(figure)


@pytest.mark.parametrize("suffix", [".svg", ".html", ".csv"])
def test_one_objective_three_objectives_and_nothing_at_all_can_be_saved(tmp_path, suffix):
    results = study(2).assign(fnd=0.1)
    fronts = [
        study_front(results, ["tmr"]),
        study_front(results, ["tmr", "fpd", "fnd"]),
        study_front(results, ["tmr", "accuracy"]),
        study_front(results.assign(status="failed"), GOALS),
        study_front(results.iloc[:0], GOALS, "validation"),
    ]
    save_fronts(fronts, tmp_path / f"front{suffix}")
    assert "synthetic" in (tmp_path / f"front{suffix}").read_text(encoding="utf-8")


def test_the_pdf_embeds_truetype(tmp_path):
    save_fronts([study_front(study(1), GOALS)], tmp_path / "front.pdf")
    content = (tmp_path / "front.pdf").read_bytes()
    assert b"/FontFile2" in content and b"/Type3" not in content


def test_the_page_is_whole_and_escapes_names(tmp_path):
    save_fronts([study_front(study(2), ["tmr", "fpd"])], tmp_path / "front.html")
    page = (tmp_path / "front.html").read_text(encoding="utf-8")
    assert "<script src" not in page and CELLS[-1] not in page
    chart = json.loads(re.search(r'<script type="application/json">(.*?)</script>', page)[1])
    assert "&lt;b&gt;x" in str(chart) and "optimizer.lr: " in str(chart) and SYNTHETIC_NOTE in page
    assert chart["layout"]["yaxis"]["title"]["text"].startswith("TMR")
