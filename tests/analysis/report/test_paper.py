"""A study with forty cells, as a two-column paper would print it."""

import re

import pandas as pd
import pytest

from analysis.report.canvas import Picture
from analysis.report.tables.main_table import main_table
from analysis.report.view import make_views
from analysis.report.write import write_report
from analysis.results.cell_names import display_name
from analysis.results.claims import Claim
from analysis.verdicts.analyse import analyse
from analysis.verdicts.headline import headline
from testbed.simulated_study import SimulatedStudy
from testbed.simulation import People
from tests.analysis.report.support import compile_latex, print_faults
from tests.analysis.simulated import crowded_findings, method, simulated_findings

pytestmark = pytest.mark.slow

MARKS = {"better": "*", "worse": "‡", "levelled down": "!"}


@pytest.fixture(scope="module")
def findings():
    return crowded_findings()


def written(findings, folder):
    """Write the report, and return its figures by name."""
    pictures, save = {}, Picture.save

    def keeping(picture, paths):
        pictures[picture.name] = picture
        save(picture, paths)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Picture, "save", keeping)
        write_report(findings, folder)
    return pictures


def faults_of(pictures):
    return {name: found for name, own in pictures.items() if (found := print_faults(own.figure))}


def test_every_figure_is_fit_for_print_and_the_page_compiles(findings, tmp_path):
    pictures = written(findings, tmp_path)
    assert {"response-pair_loss.k", "response-pair_loss.sampling", "det-unseen"} <= set(pictures)
    assert faults_of(pictures) == {}
    named = " ".join(text.get_text() for text in pictures["front-unseen"].figure.axes[0].texts)
    assert all(name in named for name in ("ArcFace", "DeSCon", "MvCoM"))
    table, figure = tmp_path / "tables" / "main-unseen.tex", tmp_path / "figures" / "pareto.pdf"
    text = compile_latex([table], two_columns=True, figures=[figure])
    assert "DeSCon (multi-similarity, k=64)" in text and "Continued" not in text
    assert "Figure 1: True match rate" in text


def test_so_is_every_figure_of_a_searched_study_with_long_names_and_eight_groups(tmp_path):
    cells = [f"Method {n} with a margin that follows the image quality" for n in range(7)]
    findings = simulated_findings(
        cells=cells, groups=8, identities=12, search_trials=2, objectives=["tmr", "fpd", "fnd"]
    )
    assert faults_of(written(findings, tmp_path)) == {}


def test_the_main_table_has_the_seeds_means_and_the_verdicts(findings):
    table = main_table(make_views(findings)[0])
    means = findings.results.query("dataset == 'unseen'").groupby("cell", sort=False)
    verdicts = findings.comparisons.query("dataset == 'unseen'").set_index(["label", "metric"])
    measures = ["tmr", "fpd", "fnd", *(f"{r}/{g}" for r in ("fmr", "fnmr") for g in "ABCD")]
    assert len(table.rows) == 41
    for number, name in enumerate(measures, 1):
        *entries, typical = (row[number] for row in table.rows)
        assert typical.text.startswith("±") == (name != "fnd")
        (decimals,) = {len(re.fullmatch(r"\d+\.(\d+)", entry.text)[1]) for entry in entries}
        expected = means[name].mean() * (1 if name in ("fpd", "fnd") else 100)
        assert [entry.text for entry in entries] == [f"{v:.{decimals}f}" for v in expected]
        found = (verdicts["verdict"].get((cell, name)) for cell in expected.index)
        marks = MARKS | ({"levelled down": ""} if "/" in name else {})
        assert [entry.mark for entry in entries] == [marks.get(verdict, "") for verdict in found]
    assert any(row[2].mark for row in table.rows)
    levelled = verdicts[verdicts["verdict"] == "levelled down"].xs("fpd", level="metric")
    for label, flags in levelled["flags"].items():
        groups = ", ".join(re.findall(r"\b([A-D]) is (?:recognised|rejected)", " ".join(flags)))
        assert groups and f" {groups} by {display_name(findings.study, label)}" in table.notes[0]


def test_choosing_rows_changes_no_number_or_mark(findings):
    whole = main_table(make_views(findings)[0])
    chosen = [("MvCoM, alpha=0.9", None), ("ArcFace", None)]
    assert main_table(make_views(findings, chosen)[0]).rows == [whole.rows[n] for n in (39, 0, 40)]


def test_a_table_says_when_its_verdicts_rest_on_rows_that_it_leaves_out(findings):
    chosen = [("MvCoM, alpha=0.9", None), ("ArcFace", None)]
    assert "borrows the seed variance" in main_table(make_views(findings, chosen)[0]).notes[0]
    assert "borrows" not in main_table(make_views(simulated_findings(cells=2))[0]).notes[0]


def test_the_headline_gives_a_gain_with_what_it_cost():
    methods = {"ArcFace": method(0.9), "Ours": method(0, separation=3.7)}
    findings = SimulatedStudy(methods, {"unseen": People(0)}, "ArcFace", range(5)).findings()
    means = findings.results.query("dataset == 'unseen'").groupby("cell").mean(numeric_only=True)
    sentence = headline(findings)
    assert sentence.startswith("On unseen, Ours") and not re.search(r"\. ", sentence)
    changes = [tuple(map(float, m)) for m in re.findall(r"from ([\d.]+)%? to (\d+\.\d+)", sentence)]
    for name, scale in {"fpd": 1, "tmr": 100, "fnd": 1, "worst_fnmr": 100}.items():
        assert changes.pop(0) == pytest.approx(tuple(scale * means[name]), rel=0.05)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"seeds": [0]}, "With one seed"),
        ({"baseline": None}, "names no `baseline`"),
        ({"identities": 8}, "no claimed gain over Method 0 in FPD is shown"),
    ],
)
def test_the_headline_claims_nothing_without_a_verdict(options, words):
    findings = simulated_findings(cells=2, **options)
    assert words in headline(findings) and not re.search(r"\. ", headline(findings))
    assert not pd.Series(findings.comparisons["verdict"]).eq("better").any()


@pytest.mark.parametrize(
    ("cell", "against"), [("Ours", "Base"), ("Twin", "Base"), ("Base", "Ours")]
)
def test_a_gain_is_marked_however_it_was_claimed_and_an_untested_row_says_so(cell, against):
    methods = {"Base": method(0.9), "Ours": method(0, 3.7), "Twin": method(), "New": method()}
    study = SimulatedStudy(methods, {"unseen": People(0)}, "Base", range(5))
    results = study.results().query("cell != 'Twin' and (cell != 'New' or seed == 0)")
    twin = results.query("cell == 'Ours'").assign(cell="Twin")
    claim = Claim(cell=cell, against=against, metric="fpd", dataset="unseen")
    summary = study.summary().model_copy(update={"claims": [claim]})
    findings = analyse(summary, pd.concat([results, twin], ignore_index=True), study.files.get)
    table = main_table(make_views(findings)[0])
    marks = {row[0].text: row[2].mark for row in table.rows}
    assert (marks["Ours"], marks["Twin"], marks["New"]) == ("*", "*", "")
    assert "Not tested: FND, New." in table.notes[0]
