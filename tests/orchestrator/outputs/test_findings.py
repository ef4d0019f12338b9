"""What a sweep concludes: post-processing, references, evidence and the report."""

import io
import shutil
import sys

import numpy as np
import pandas as pd
import pytest

from analysis.errors import InputError
from analysis.protocols.base import unit_rows
from analysis.results.mlflow_runs import open_client, results_in_mlflow
from analysis.verdicts.analyse import analyse
from analysis.verdicts.flags import NO_EFFECT
from orchestrator.outputs.summarise import summarise_study
from orchestrator.store.trial_folder import TrialFolder, embeddings_name
from tests.orchestrator.support import (
    SMALL,
    command_without,
    new_planner,
    run_driver,
    run_planner,
    small_study,
)
from trainers.recipe import Recipe
from trainers.saved.weights import summarise_weights

DATA = SMALL["data"] | {
    "train": {"format": "synthetic", "identities": 72, "max_images": 6, "imbalance": 1},
    "validation": 0.45,
}
STUDY = {
    "data": DATA,
    "variants": {"Plain": {}, "Paired": {"pair_loss": "descon"}},
    "baseline": "Plain",
    "seeds": [0, 1],
}


@pytest.mark.slow
def test_a_loss_that_is_always_zero_is_said_to_have_done_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "idle_loss.py").write_text(
        "import fairsweep\n"
        "class Idle(fairsweep.PairLoss):\n"
        "    def forward(self, features, batch):\n"
        "        return (-features.norm(dim=1)).relu()\n"
    )
    variants = STUDY["variants"] | {"Idle": {"pair_loss": "idle_loss:Idle"}}
    keys = STUDY | {"variants": variants, "trial": SMALL["trial"] | {"sampler": "mated"}}
    outcome = run_driver(small_study(tmp_path, **keys))
    rows = pd.read_csv(outcome.files.local_path / "tables/comparison-unseen.csv")
    assert list(rows["flags"].fillna("").str.contains(NO_EFFECT)) == list(rows["label"] == "Idle")
    (said,) = [sentence for sentence in outcome.conclusion if "Idle" in sentence.partition(".")[0]]
    assert said.startswith("Idle scored exactly as Plain did, in every seed")


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """Trained first, and then given post-processing and a reference."""
    folder = tmp_path_factory.mktemp("analysis")
    plan, _ = run_planner(small_study(folder, **STUDY))
    first = plan.cells["Paired"].finals[1].recipe.id
    shutil.copytree(f"{plan.study.output}/trials/{first}", folder / "old")
    keys = STUDY | {"postprocess": ["none", "score_norm", "fsn"], "references": {"Old": "old"}}
    before = {trial.recipe.id: trial.state.epochs for trial in plan.trials()}
    return folder, keys, before, run_driver(small_study(folder, **keys))


def stored_embeddings(outcome, trial, dataset):
    images = outcome.plan.study.data.evaluation[dataset].images
    data = TrialFolder(outcome.files, trial).read(embeddings_name(2, images.pixels_id))
    return unit_rows(np.load(io.BytesIO(data))), images.labels


@pytest.mark.slow
def test_adding_post_processing_trains_nothing_and_leaves_nothing_to_do(swept):
    folder, keys, before, outcome = swept
    assert {trial.recipe.id: trial.state.epochs for trial in outcome.plan.trials()} == before
    assert new_planner(small_study(folder, **keys)).plan().runs_left() == 0
    assert new_planner(small_study(folder, **STUDY)).plan().runs_left() == 0


@pytest.mark.slow
def test_every_run_has_a_row_for_each_data_set_and_post_processing(swept):
    results = swept[-1].results
    rows = results[results["role"] == "final"]
    assert rows.groupby(["dataset", "postprocess"]).size().tolist() == [4] * 6
    assert set(rows.loc[rows["needs_group_labels"], "postprocess"]) == {"score_norm"}
    assert ((rows["tmr_low"] <= rows["tmr"]) & (rows["tmr"] <= rows["tmr_high"])).all()
    assert rows["fpd_fair"].between(0.01, 0.99).all()
    assert "Paired + score_norm" in set(swept[-1].fronts[1].points["label"])


@pytest.mark.slow
def test_a_test_set_is_normalised_by_validation_and_measured_at_its_threshold(swept):
    outcome = swept[-1]
    trial = outcome.plan.cells["Plain"].finals[0]

    def cosines(dataset):
        unit, labels = stored_embeddings(outcome, trial.recipe.id, dataset)
        left, right = np.nonzero(np.triu(labels.group[:, None] == labels.group, 1))
        mated = labels.identity[left] == labels.identity[right]
        return (unit[left] * unit[right]).sum(1), labels.group[left], mated

    (fitted, fitted_group, fitted_mated), (raw, group, mated) = map(
        cosines, ("validation", "unseen")
    )
    impostors = [fitted[~fitted_mated & (fitted_group == g)] for g in range(3)]
    mean, deviation = np.array([(own.mean(), own.std(ddof=1)) for own in impostors]).T
    for label, scores in (("none", raw), ("score_norm", (raw - mean[group]) / deviation[group])):
        accepted = scores >= trial.scored["validation", label]["threshold"]
        measures = trial.scored["unseen", label]
        assert measures["deployed_tmr"] == pytest.approx(accepted[mated].mean())
        assert measures["deployed_fmr/A"] == pytest.approx(accepted[~mated & (group == 0)].mean())


@pytest.mark.slow
def test_a_reference_measures_as_the_run_that_it_copies_and_gets_a_verdict(swept):
    outcome = swept[-1]
    old, same = outcome.plan.references[0], outcome.plan.cells["Paired"].finals[1]
    assert len(old.scored) == 6
    for key, measures in same.scored.items():
        for name in ("tmr", "fpd"):
            assert old.scored[key][name] == pytest.approx(measures[name])
    assert "epochs" not in outcome.results
    rows = pd.read_csv(outcome.files.local_path / "tables/comparison-unseen.csv")
    rows = rows[(rows["label"] == "Old + fsn") & (rows["metric"] == "tmr")]
    assert rows[["baseline", "family", "seeds"]].to_numpy().tolist() == [
        ["Plain + fsn", "exploratory", 2]
    ]


@pytest.mark.slow
def test_a_reference_as_the_released_version_stored_it_opens_and_keeps_its_id(swept):
    """It had raw scores on test sets alone, and no entry in `study.json`."""
    outcome = swept[-1]
    summary, results = summarise_study(outcome.plan, None), outcome.results.copy()
    is_old = results["cell"] == "Old"
    results.loc[is_old, ["baseline", "min_tmr"]] = None
    results = results[~is_old | (results["dataset"] + results["postprocess"] == "unseennone")]
    found = analyse(summary.model_copy(update={"references": {}}), results, outcome.files.read)
    assert "Old" in set(found.estimates["label"]) - set(found.comparisons["label"])
    model = outcome.plan.study.references["Old"]
    settings = {"backbone": "tiny", "adapter": None, "image_size": 16, "epochs": 0}
    released = Recipe(settings, 0, {"model": summarise_weights(model.path)[0]}, {})
    assert outcome.plan.references[0].recipe.id == released.id


@pytest.mark.slow
def test_mlflow_alone_gives_the_same_rows_and_holds_the_report(swept):
    outcome = swept[-1]
    key = ["cell", "trial", "dataset", "postprocess"]
    ours, theirs = (
        table.sort_values(key, ignore_index=True)
        for table in (outcome.results, results_in_mlflow(outcome.tracking_uri, None))
    )
    pd.testing.assert_frame_equal(theirs, ours, check_dtype=False)
    client = open_client(outcome.tracking_uri)
    (run,) = client.search_runs(["1"], "tags.role = 'study'")
    names = {artifact.path for artifact in client.list_artifacts(run.info.run_id)}
    assert {"report.html", "pareto.png", "results.csv", "figures", "tables"} <= names


@pytest.mark.slow
def test_report_writes_the_same_page_again_without_torch_or_the_study_file(swept, tmp_path):
    outcome = swept[-1]
    output = shutil.copytree(outcome.files.local_path, tmp_path / "moved")
    page = (output / "report.html").read_text()
    assert "Paired + score_norm" in page
    (output / "report.html").unlink()
    shutil.rmtree(output / "tables")
    (output / "figures/mine.png").write_text("a user's own")
    command_without(["torch", "ray", "mlflow"], "report", output)
    assert (output / "report.html").read_text() == page
    assert list((output / "tables").glob("*.tex")) and (output / "figures/mine.png").exists()


@pytest.mark.slow
def test_damaged_evidence_is_named_and_then_scored_again(swept, tmp_path, caplog):
    folder, keys = shutil.copytree(swept[0], tmp_path / "copy"), swept[1]
    study = small_study(folder, **keys)
    damaged = min(folder.glob("runs/small/trials/*/evidence/*.npz"))
    whole = damaged.read_bytes()
    damaged.write_bytes(whole[:100])
    run_driver(study)
    assert "1 evidence file(s) are damaged" in caplog.text
    plan, jobs = run_planner(study)
    assert (len(jobs), plan.runs_left()) == (1, 0)
    assert len(damaged.read_bytes()) == len(whole)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["postprocess=[scorenorm]"], "Did you mean 'score_norm'"),
        (["postprocess=[{name: score_norm, metod: M4}]"], "Did you mean 'method'"),
        (["postprocess=[fsn, FSN]"], "fsn is listed twice"),
        (["postprocess=fsn", "data.validation=none"], "never on a test set"),
        (["postprocess=score_norm", "data.validation=0.1"], "on validation, score_norm needs"),
        (["references.Old=missing.pt"], "missing.pt"),
        (["references.small=missing.pt"], "both a reference and a cell"),
        (["objectives=[tmr, ser]"], "ser needs a pair list"),
        (["objectives=[tmr@1e-6]"], "needs false matches at that FMR"),
    ],
)
def test_what_cannot_work_is_refused_before_training(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        small_study(tmp_path, *overrides)


def test_a_test_set_that_a_method_cannot_serve_is_scored_without_it(tmp_path):
    study = small_study(
        tmp_path, "postprocess=[score_norm, fsn]", "data.test.unseen.groups=4", data=DATA
    )
    assert list(study.data.scorings["unseen"]) == ["none", "fsn"]
    assert any("unseen is scored without score_norm" in warning for warning in study.warnings)


def test_a_cohort_serves_where_there_is_no_validation(tmp_path):
    cohort = "data.cohort={format: synthetic, identities: 30}"
    study = small_study(tmp_path, cohort, "data.validation=none", "postprocess=score_norm")
    (trial,) = run_planner(study)[0].trials()
    assert trial.scored["unseen", "score_norm"]["threshold"] > trial.value("threshold", "unseen")


def test_any_measure_can_be_searched_for(tmp_path):
    search = {"trials": 2, "space": {"head.margin": [0.1, 0.3]}}
    study = small_study(tmp_path, search=search, objectives=["TMR@1e-2", "garbe", "fdr"])
    plan, _ = run_planner(study)
    assert all(plan.cells["small"].finals[0].value(name) > 0 for name in study.objectives)


def test_the_report_holds_no_credentials(tmp_path):
    tracking = "postgresql://al:hunter1@db/mlflow?sslmode=require&password=hunter2"
    study = small_study(tmp_path, f"tracking={tracking}", tracking=tracking)
    notes = summarise_study(new_planner(study).plan(), None).model_dump_json()
    assert "hunter" not in notes and "db/mlflow?sslmode=require" in notes
