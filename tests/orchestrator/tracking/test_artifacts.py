"""What a trial's run carries in a real MLflow database, and what it must not."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from orchestrator.tracking.redaction import redact_file, redact_setting
from tests.orchestrator.support import run_planner, run_tracked, runs_in, small_study, train

SECRET = "hunter2hunter2"
BASE = """
import fairsweep

class Base(fairsweep.PairLoss):
    def forward(self, features, batch):
        return features.square().mean(1)
"""
PLUG_IN = f"""
from tracked_base import Base

HF_TOKEN = "{SECRET}"

class Mine(Base):
    class Settings(Base.Settings):
        source: str = ""
        api_key: str = ""

class Broken(Base):
    def forward(self, features, batch):
        raise RuntimeError("no answer from https://al:{SECRET}@example.invalid")
"""
MINE = {"name": "tracked_loss:Mine", "source": f"s3://al:{SECRET}@bucket/x", "api_key": SECRET}
VARIANTS = {
    "Plain": {},
    "Mine": {"pair_loss": MINE},
    "Broken": {"pair_loss": "tracked_loss:Broken"},
}


@pytest.fixture
def plug_ins(tmp_path, monkeypatch):
    (tmp_path / "tracked_base.py").write_text(BASE)
    (tmp_path / "tracked_loss.py").write_text(PLUG_IN)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    for module in ("tracked_base", "tracked_loss"):
        sys.modules.pop(module, None)


def artifacts_of(output, name):
    run = runs_in(output)[1][name]
    folder = Path(run.info.artifact_uri.removeprefix("file://"))
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


@pytest.mark.slow
def test_a_run_has_its_recipe_log_and_plug_ins_and_neither_secrets_nor_face_data(plug_ins):
    outcome = run_tracked(small_study(plug_ins, variants=VARIANTS))
    output = outcome.files.local_path
    _, runs = runs_in(output)
    plain, mine, broken = (artifacts_of(output, f"{cell} seed 0") for cell in VARIANTS)
    model = Path(runs["Plain seed 0"].data.tags["model"])
    assert model.is_file() and model.parent.name == outcome.plan.cells["Plain"].finals[0].recipe.id
    assert plain == {name: (model.parent / name).read_text() for name in ("recipe.json", "log.txt")}
    assert set(mine) == {*plain, "plugins/tracked_base.py", "plugins/tracked_loss.py"}
    assert (
        mine["plugins/tracked_base.py"] == BASE and "class Mine" in mine["plugins/tracked_loss.py"]
    )
    assert json.loads(mine["recipe.json"])["settings"]["pair_loss.source"] == "s3://bucket/x"
    assert "RuntimeError: no answer" in broken["log.txt"]
    assert runs["Broken seed 0"].data.tags["model"] == "none"
    assert SECRET not in str([mine, broken, [run.to_dictionary() for run in runs.values()]])


@pytest.mark.slow
def test_a_plug_in_that_was_edited_since_is_not_passed_off_as_the_runs_source(plug_ins):
    study = small_study(plug_ins, variants={"Mine": VARIANTS["Mine"]})
    run_planner(study)
    (plug_ins / "tracked_base.py").write_text(BASE.replace("square", "abs"))
    output = run_tracked(study, work=pytest.fail).files.local_path
    assert set(artifacts_of(output, "Mine seed 0")) == {"recipe.json", "log.txt"}


@pytest.mark.slow
def test_a_copy_without_its_artifacts_gets_them_back_and_names_its_own_model(tmp_path):
    first = run_tracked(small_study(tmp_path)).files.local_path
    copy = tmp_path / "copy"
    shutil.copytree(first, copy, ignore=shutil.ignore_patterns("mlartifacts"))
    run_tracked(small_study(tmp_path, output="copy"), work=pytest.fail)
    assert artifacts_of(copy, "small seed 0") == artifacts_of(first, "small seed 0") != {}
    run = runs_in(copy)[1]["small seed 0"]
    assert run.info.artifact_uri.startswith(copy.as_uri())
    assert Path(run.data.tags["model"]).is_relative_to(copy)


@pytest.mark.slow
def test_a_broken_artifact_store_costs_no_metric_and_is_filled_in_later(tmp_path, caplog):
    output = tmp_path / "runs/small"
    output.mkdir(parents=True)
    (output / "mlartifacts").write_text("a file, where a folder is needed")
    study = small_study(tmp_path)
    results = run_tracked(study, train).results
    said = caplog.text
    assert said.count("Cannot upload artifacts") == 1 and "MLflow is incomplete" in said
    run = runs_in(output)[1]["small seed 0"]
    assert set(results["run_id"]) == {run.info.run_id} and run.info.status == "FINISHED"
    assert run.data.metrics["val/tmr_1e-1"] == results["tmr"][0]

    (output / "mlartifacts").unlink()
    run_tracked(study, work=pytest.fail)
    assert "epoch 2" in artifacts_of(output, "small seed 0")["log.txt"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("login(password='a\\'b', user='al')", "login(password='...', user='al')"),
        (
            'os.environ["AWS_SECRET_ACCESS_KEY"] = "k"',
            'os.environ["AWS_SECRET_ACCESS_KEY"] = "..."',
        ),
        ('api_key: str = "k"', 'api_key: str = "..."'),
        ('{"pair_loss.token": "k", "seed": 1}', '{"pair_loss.token": "...", "seed": 1}'),
        ('cls_token = nn.Parameter(x); pool = "token"', None),
        ('if token == "cls": key = "a"', None),
    ],
)
def test_secrets_are_redacted_and_other_code_is_left_alone(text, expected):
    assert redact_file("a.py", text.encode()).decode() == (expected or text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("log.txt", "HF_TOKEN={}"),
        ("log.txt", "password: {}"),
        ("log.txt", "Authorization: Bearer {}"),
        ("a.py", 'os.environ.setdefault("HF_TOKEN", "{}")'),
        ("a.py", 'os.getenv("API_KEY", "{}")'),
        ("a.py", 'api_key: str | None = "{}"'),
        ("a.py", 'token = """{}"""'),
        ("a.py", 'wandb.login(key="{}")'),
    ],
)
def test_the_usual_ways_to_write_a_secret_are_redacted(name, text):
    assert redact_file(name, text.format("hunter2222").encode()).decode() == text.format("...")


def test_a_secret_within_a_setting_is_redacted():
    value = {"token": "hunter2", "urls": ["https://al:hunter2@host/x"]}
    assert redact_setting("head.source", value) == {"token": "...", "urls": ["https://host/x"]}
