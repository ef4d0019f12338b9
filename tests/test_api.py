"""The `fairsweep` package, as notebooks and plug-ins use it."""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

import fairsweep
from analysis.errors import InputError
from orchestrator.commands.plan import summarise
from search_spaces.study import load_study
from tests.orchestrator.support import (
    SMALL,
    command,
    new_planner,
    run_planner,
    small_study,
    write_study,
)
from tests.support import ROOT
from trainers.saved.models import describe_model


def test_a_study_is_checked_and_names_its_cells(tmp_path):
    path = write_study(tmp_path, ablate={"head": ["arcface", "cosface"]})
    study = fairsweep.Study(path, overrides="ablate.head=[cosface]", output=tmp_path / "out")
    assert len(study.cells) == 1 and len(fairsweep.Study(str(path)).cells) == 2
    assert study.output == str(tmp_path / "out")
    with pytest.raises(fairsweep.InputError, match="seedz"):
        fairsweep.Study(path, overrides=["seedz=[1]"])


def test_a_front_of_any_table_is_the_one_that_its_csv_holds(tmp_path):
    table = pd.DataFrame({"Method": list("abc"), "TMR": [0.9, 0.8, 0.7], "cost": [3, 1, 2]})
    front = fairsweep.draw_front(table, tmp_path / "front.csv", x="cost", minimize="cost")
    assert sorted(front["label"]) == ["a", "b"]
    assert list(front) == list(pd.read_csv(tmp_path / "front.csv"))
    with pytest.raises(fairsweep.InputError, match="both 'tmr'"):
        fairsweep.draw_front(table, tmp_path / "front.csv", x="tmr")


def test_a_front_takes_a_table_as_a_notebook_holds_it(tmp_path):
    table = pd.DataFrame({"method": list("ab"), "tmr": [0.9, 0.8], "fpd": [0.3, 0.1], 2024: 1})
    front = fairsweep.draw_front(table.set_index("method"), tmp_path / "front.csv")
    assert sorted(front["label"]) == ["a", "b"]
    with pytest.raises(fairsweep.InputError, match="read_results"):
        fairsweep.draw_front("runs/study", tmp_path / "front.csv")


def test_completion_offers_what_exists():
    assert "Study" in dir(fairsweep) and all(getattr(fairsweep, name) for name in dir(fairsweep))
    assert command("--version").stdout == f"fairsweep {fairsweep.__version__}\n"


def test_a_users_file_that_hides_a_package_is_named(tmp_path):
    (tmp_path / "analysis.py").touch()
    done = subprocess.run(
        [sys.executable, "-c", "import fairsweep; fairsweep.read_results"],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
    )
    assert "analysis.py hides fairsweep's package 'analysis'" in done.stderr


MY_META = """
import fairsweep, torch

class Double(fairsweep.Meta):
    @classmethod
    def images_held_out(cls, settings):
        return 1

    def before_epoch(self, epoch: fairsweep.Epoch):
        self.batches, self.losses = epoch.meta_batches(8), []

    def forward(self, step: fairsweep.Step):
        images, batch = next(self.batches)
        with torch.no_grad():
            self.losses.append(step.objective.head(step.network(images), batch).mean().item())
        return fairsweep.Adjustment(weight=2 + 0 * step.batch.group)

    def curves(self):
        return {"held_out_loss": self.losses[-1]}
"""


def test_a_plug_in_meta_learner_sees_its_meta_set_and_weights_samples(tmp_path):
    (tmp_path / "my_meta.py").write_text(MY_META)
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(SMALL))
    plan, _ = run_planner(load_study(tmp_path / "study.yaml", ["meta=my_meta:Double"]))
    curves = next(plan.trials()).state.epochs[0].curves
    assert curves["loss"] == pytest.approx(2 * curves["head_loss"])
    assert curves["held_out_loss"] > 0
    with pytest.raises(InputError, match="optimizer takes no plug-in"):
        load_study(tmp_path / "study.yaml", ["optimizer=my_meta:Double"])


MY_NETS = """
import fairsweep, torch

class Computing(fairsweep.Backbone):
    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.mean, self.rate = torch.tensor([0.5]), torch.linspace(1, 2, 3)[1].item()
        self.layer = torch.nn.Linear(3 * context.image_size**2, settings.embedding_size)

    def trunk(self, images):
        return self.rate * (images - self.mean)

    def neck(self, feature_map):
        return self.layer(feature_map.flatten(1))

class Misshapen(Computing):
    def neck(self, feature_map):
        return self.layer(feature_map)
"""


def test_a_plug_in_backbone_may_compute_as_it_is_built_and_a_broken_one_fails_alone(tmp_path):
    (tmp_path / "my_nets.py").write_text(MY_NETS)
    variants = {name: {"backbone": f"my_nets:{name}"} for name in ("Computing", "Misshapen")}
    schedule = new_planner(study := small_study(tmp_path, variants=variants))
    assert summarise(schedule.plan(), schedule.records)["hours_left"] > 0
    good, bad = run_planner(study)[0].trials()
    assert good.status == "finished" and "shapes cannot be multiplied" in bad.failure.message
    model = Path(study.output, "trials", good.recipe.id, "model.pt")
    assert describe_model(model, plugins=tmp_path).backbone == "my_nets:Computing"
    assert small_study(tmp_path, "backbone=my_nets:Computing", f"weights={model}").cells
