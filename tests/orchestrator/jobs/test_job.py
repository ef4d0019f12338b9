"""Real training, one job at a time, and what it leaves in the store."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from analysis.errors import InputError
from analysis.protocols.base import Protocol
from orchestrator.jobs.faults import as_failure
from tests.orchestrator.support import (
    NoTracker,
    new_planner,
    run_planner,
    small_study,
    train,
    work_through,
)
from tests.trainers.data.support import face_names, opened, write, write_faces
from trainers.batches.pixels import Pixels
from trainers.loop import Training
from trainers.worker import Worker


def folder_of(study, job):
    return Path(study.output) / "trials" / job.recipe.id


def first_job(study):
    return new_planner(study).plan().ready()[0].job


def test_a_job_resumed_from_its_checkpoint_ends_with_the_same_weights(tmp_path):
    keys = ("epochs=3", "pair_loss=descon", "head=adaface", "backbone.dropout=0.2")
    calm, broken = (small_study(tmp_path, *keys, f"output={name}") for name in "ab")
    job = first_job(calm)
    assert train(job, calm) is None
    assert train(replace(job, epoch=1, evaluations=()), broken) is None
    assert (folder_of(broken, job) / "checkpoint-0001.pt").exists()
    run_planner(broken)
    weights = [torch.load(folder_of(study, job) / "model.pt") for study in (calm, broken)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert not list(folder_of(broken, job).glob("checkpoint*"))


@pytest.mark.parametrize("edit", ["fmr=0.05", "data.test.more={format: synthetic, identities: 12}"])
def test_a_new_threshold_or_test_set_trains_nothing_again(tmp_path, edit):
    study = small_study(tmp_path)
    (job,) = run_planner(study)[1]
    stored = [folder_of(study, job) / "model.pt", *folder_of(study, job).glob("embeddings/*.npy")]
    times = [path.stat().st_mtime_ns for path in stored]
    plan, jobs = run_planner(small_study(tmp_path, edit))
    assert [again.recipe.id for again in jobs] == [job.recipe.id]
    assert [path.stat().st_mtime_ns for path in stored] == times
    assert next(plan.trials()).status == "finished"


def test_the_stored_measures_are_those_of_the_stored_embeddings_by_brute_force(tmp_path):
    study = small_study(tmp_path)
    plan, (job,) = run_planner(study)
    images = study.data.evaluation["validation"].images
    (path,) = folder_of(study, job).glob(f"embeddings/*{images.pixels_id}.npy")
    unit = np.load(path) / np.linalg.norm(np.load(path), axis=1, keepdims=True)
    labels, mated, impostor = images.labels, [], []
    for a in range(len(unit)):
        for b in range(a):
            if labels.group[a] == labels.group[b]:
                is_mated = labels.identity[a] == labels.identity[b]
                (mated if is_mated else impostor).append(unit[a] @ unit[b])
    threshold = sorted(impostor, reverse=True)[len(impostor) // 10 - 1]
    measures = next(plan.trials()).measures["validation"]
    assert (measures["genuines"], measures["impostors"]) == (len(mated), len(impostor))
    assert measures["threshold"] == pytest.approx(threshold, abs=1e-6)
    assert measures["tmr"] == pytest.approx(np.mean(np.array(mated) >= threshold))


def test_divergence_names_the_step_and_spares_the_other_trials(tmp_path):
    study = small_study(tmp_path, variants={"Bad": {"optimizer.lr": 1e30}, "Good": {}})
    plan, jobs = run_planner(study)
    bad, good = plan.trials()
    assert bad.failure.cause == "diverged" and "at step 2" in bad.failure.message
    assert "Traceback" in (folder_of(study, jobs[0]) / "log.txt").read_text()
    assert good.status == "finished"


def test_validation_is_scored_once_and_its_last_point_is_the_result(tmp_path, monkeypatch):
    study, sizes, scores = small_study(tmp_path, "epochs=1"), [], Protocol.score_together
    monkeypatch.setattr(
        Protocol, "score_together", lambda *a: sizes.append(len(a[2])) or scores(*a)
    )
    (trial,) = run_planner(study)[0].trials()
    assert sizes == [len(scored.images) for scored in study.data.evaluation.values()]
    assert trial.state.epochs[-1].validation["tmr"] == trial.value("tmr")


def test_a_fault_in_validation_costs_no_training(tmp_path, monkeypatch):
    study = small_study(tmp_path, "epochs=1")
    with monkeypatch.context() as patch:
        patch.setattr(Protocol, "score_together", lambda *_: np.empty(1 << 50))
        (trial,) = run_planner(study)[0].trials()
    assert trial.failure.cause == "out_of_memory" and trial.state.has_model
    monkeypatch.delattr(Training, "run_epoch")
    planner = new_planner(study, retry_failed=True)
    work_through(planner, NoTracker())
    assert next(planner.plan().trials()).status == "finished"


@pytest.mark.filterwarnings("ignore:This process")
@pytest.mark.parametrize("loaders", [0, 1])
def test_a_changed_image_is_named_as_a_fault_of_storage(tmp_path, monkeypatch, loaders):
    monkeypatch.setattr("trainers.batches.pixels.IN_PROCESS_BYTES", 0)
    images = opened(write_faces(tmp_path, face_names()))
    write(tmp_path / "B/b1/0.png", b"cut")
    with pytest.raises(InputError) as caught:
        list(Pixels(images, 8, Worker(loaders=loaders), reread=False).stream([np.arange(12)]))
    failure = as_failure(caught.value)
    assert failure.cause == "storage" and "B/b1/0.png" in failure.message
