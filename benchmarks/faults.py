"""Kills a sweep's driver, workers and a node at random moments, and compares it with a calm run.

    python -m benchmarks.faults [--kills 100] [--seed 0]

Every kill is a SIGKILL. An eighth of them strike trials that have a worker on each of two nodes.
Those of one worker are saved within their epochs too. The script fails unless the weights are equal
bit for bit, the results tables are equal, and MLflow has one run per trial with each epoch once.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import torch

from analysis.results.mlflow_runs import all_runs, open_client
from orchestrator.store.files import Files
from orchestrator.store.records import Records
from testbed.local_cluster import LocalCluster
from testbed.processes import end_tree
from testbed.ray_processes import TRAIN_WORKER, TUNE_TRIAL

VICTIMS = ("worker", "driver", "node")
_SECONDS_OF_PATIENCE = 900


def write_grid(folder: Path, epochs: int, seeds: list[int], workers: int) -> Path:
    """Two cells that between them carry every kind of state."""
    study = {
        "data": {
            "train": {"format": "synthetic", "identities": 150},
            "validation": 0.2,
            "meta": 0.1,
        },
        "trial": {
            "backbone": {"name": "tiny", "dropout": 0.1},
            "image_size": 16,
            "batch_size": 32,
            "epochs": epochs,
            "head.scale": 16,
        },
        "variants": {
            "DeSCon": {"head": "adaface", "pair_loss": "descon", "optimizer": "adamw"},
            "MvCoM": {"meta": {"name": "mvcom", "layers": "neck", "batch_size": 4}},
        },
        "seeds": seeds,
        "resources": {"workers": workers, "checkpoint_minutes": 0.005},
        "fmr": 0.1,
    }
    (path := folder / "grid.yaml").write_text(json.dumps(study))
    return path


class Sweep:
    def __init__(self, cluster: LocalCluster, study: Path, name: str) -> None:
        self._cluster, self._study, self.output = cluster, study, study.parent / name
        self.start()

    def start(self) -> None:
        command = [sys.executable, "-m", "orchestrator.sweep", self._study, "--output", self.output]
        with self.output.with_suffix(".log").open("a") as log:
            self.driver = subprocess.Popen(
                list(map(str, command)), env=self._cluster.env, stdout=log, stderr=log
            )

    def epochs(self) -> int:
        while True:
            # A worker may replace a checkpoint while the folder is being listed.
            with suppress(OSError):
                return sum(
                    len(state.epochs) for _, state in Records(Files(str(self.output))).items()
                )

    def wait_for_progress(self, epochs: int) -> None:
        """Until at least this many epochs are stored, one of them new."""
        goal, deadline = max(epochs, self.epochs() + 1), time.monotonic() + _SECONDS_OF_PATIENCE
        while self.epochs() < goal or not training_processes(self._cluster):
            if self.driver.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the sweep ended or stalled early:\n{self._log()}")
            time.sleep(0.2)

    def finish(self) -> None:
        if self.driver.wait(4 * _SECONDS_OF_PATIENCE) != 0:
            raise RuntimeError(f"the sweep failed:\n{self._log()}")

    def _log(self) -> str:
        return self.output.with_suffix(".log").read_text()


def training_processes(cluster: LocalCluster) -> list[psutil.Process]:
    """Under Ray Train, the Tune actor that steers a trial is among them."""
    return cluster.processes(TUNE_TRIAL) + cluster.processes(TRAIN_WORKER)


def strike(victim: str, sweep: Sweep, cluster: LocalCluster, rng: random.Random) -> None:
    if victim == "worker":
        with suppress(psutil.NoSuchProcess, IndexError):
            rng.choice(training_processes(cluster)).kill()
    elif victim == "node":
        end_tree(cluster.node)
        cluster.replace_node()
    else:
        sweep.driver.kill()
        sweep.driver.wait()
        sweep.start()


def compare(calm: Path, struck: Path) -> int:
    """Returns the number of trials, all of which agree."""
    tables = [pd.read_parquet(folder / "results.parquet") for folder in (calm, struck)]
    pd.testing.assert_frame_equal(
        *(table.drop(columns="run_id") for table in tables), check_exact=True
    )
    assert set(tables[1]["status"]) == {"finished"}
    epochs = dict(zip(tables[1]["trial"], tables[1]["epochs_trained"], strict=True))
    for trial in epochs:
        models = [torch.load(folder / "trials" / trial / "model.pt") for folder in (calm, struck)]
        torch.testing.assert_close(*models, rtol=0, atol=0)

    client = open_client(f"sqlite:///{struck}/mlflow.db")
    experiment = client.get_experiment_by_name("grid")
    assert experiment is not None
    runs = [run for run in all_runs(client, experiment.experiment_id) if "trial" in run.data.tags]
    assert sorted(run.data.tags["trial"] for run in runs) == sorted(epochs)
    for run in runs:
        assert run.info.status == "FINISHED"
        for key in ("train/loss", "val/tmr_1e-1"):
            steps = sorted(point.step for point in client.get_metric_history(run.info.run_id, key))
            assert steps == list(range(1, epochs[run.data.tags["trial"]] + 1)), (key, steps)
    return len(epochs)


def inject(cluster: LocalCluster, folder: Path, kills: int, seed: int, workers: int = 1) -> str:
    rng, epochs = random.Random(seed), 6 + kills
    seeds = [0, 1] if workers == 1 else [0]
    study = write_grid(folder, epochs, seeds, workers)
    # Over the first three quarters of all epochs, so that the last kill still finds work.
    moments = sorted(rng.randrange(3 * len(seeds) * epochs // 2) for _ in range(kills))
    victims = [VICTIMS[index % len(VICTIMS)] for index in range(kills)]
    rng.shuffle(victims)
    sweep = Sweep(cluster, study, "calm")
    try:
        sweep.finish()
        sweep = Sweep(cluster, study, "struck")
        for number, (victim, moment) in enumerate(zip(victims, moments, strict=True), 1):
            sweep.wait_for_progress(moment)
            time.sleep(rng.uniform(0, 0.5))
            print(f"Kill {number}: the {victim}, after {sweep.epochs()} epochs", flush=True)
            strike(victim, sweep, cluster, rng)
        sweep.finish()
    finally:
        end_tree(sweep.driver)
        cluster.wait_for_node()
    trials = compare(folder / "calm", folder / "struck")
    equal = f"all {trials} trials of {workers} worker(s) equal the calm run's"
    return f"After {dict(Counter(victims))} kills, {equal}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, LocalCluster(Path(scratch, "ray")) as cluster:
        for workers, kills in ((1, options.kills - options.kills // 8), (2, options.kills // 8)):
            (folder := Path(scratch, str(workers))).mkdir()
            print(inject(cluster, folder, kills, options.seed, workers), flush=True)


if __name__ == "__main__":
    main()
