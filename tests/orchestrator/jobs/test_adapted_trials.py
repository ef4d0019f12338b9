"""Trials whose network has an adapter, from the sweep to `evaluate` and `export`."""

import pytest

from analysis.errors import InputError
from orchestrator.commands import export
from orchestrator.planning.results_table import build_results
from tests.orchestrator.support import run_planner, small_study
from trainers.embed import embed
from trainers.saved.models import describe_model, load_backbone
from trainers.worker import Worker

VARIANTS = {
    "Mix": {"adapter": "mixfairface"},
    "GAC": {"adapter": {"name": "gac", "merge_threshold": 1}},
    "DeFT": {"adapter": "deft_like", "pretrain": {"epochs": 1}},
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapted")
    plan, _ = run_planner(small_study(folder, variants=VARIANTS))
    trials = {trial.cell: trial for trial in plan.trials()}
    return plan, trials, {c: folder / "runs/small/trials" / t.recipe.id for c, t in trials.items()}


@pytest.mark.parametrize("cell", VARIANTS)
def test_a_saved_trial_scores_as_it_did_in_its_study(finished, cell):
    plan, trials, folders = finished
    scored = plan.study.data.evaluation["unseen"]
    embeddings = embed(
        load_backbone(describe_model(folders[cell]), Worker()), scored.images, Worker()
    )
    measures = scored.protocol.score(embeddings, scored.images.labels, scored.fmr).measure()
    assert measures["threshold"] == pytest.approx(
        trials[cell].value("threshold", "unseen"), abs=1e-5
    )


def test_only_gac_is_marked_as_needing_group_labels(finished):
    results = build_results(finished[0], {})
    assert set(results.loc[results["needs_group_labels"].astype(bool), "cell"]) == {"GAC"}


def test_export_refuses_what_the_format_cannot_hold(finished, tmp_path):
    folders = finished[2]
    export.run(folders["Mix"], tmp_path / "mix.pt")
    assert describe_model(tmp_path / "mix.pt").backbone == "tiny"
    with pytest.raises(InputError, match=r"Export it as \.onnx"):
        export.run(folders["DeFT"], tmp_path / "deft.pt")
    with pytest.raises(InputError, match="takes group labels"):
        export.run(folders["GAC"], tmp_path / "gac.onnx")


def test_gac_warns_of_a_test_set_without_its_groups(tmp_path):
    study = small_study(tmp_path, "adapter=gac", "data.test.unseen.group_by=none")
    assert any("unseen" in text and "mean kernels" in text for text in study.warnings)
