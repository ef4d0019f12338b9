"""A plug-in that would train wrongly is refused, at its own line. One that is right is not."""

import json
import sys
import textwrap

import pytest
import torch

from analysis.errors import InputError
from orchestrator.driver import run_study
from search_spaces.cells.plug_in_checks import check_plug_ins
from tests.orchestrator.support import printed, run_planner, small_study
from tests.trainers.support import pretrained

PRELUDE = "import torch\nimport fairsweep\nfrom torch.nn.functional import normalize\n"
BLAMED = "  # blamed"
METHODS = {
    "pair_loss": ("PairLoss", "forward(self, features, batch)"),
    "head": ("Head", "forward(self, features, batch, margin=None)"),
    "margin_head": ("MarginHead", "lower(self, cosine, features, batch)"),
    "weighting": ("Weighting", "forward(self, batch)"),
    "adapter": ("Adapter", "adjust(self, step)"),
    "meta": ("Meta", "forward(self, step)"),
    "backbone": ("Backbone", "neck(self, feature_map)"),
}
NETWORK = """
def __init__(self, settings, context):
    super().__init__(settings, context)
    self.linear = torch.nn.Linear(3 * context.image_size**2, settings.embedding_size)
def trunk(self, images):
    return images.flatten(1)
"""


@pytest.fixture
def study_with(tmp_path, monkeypatch):
    """A study with a plug-in whose method has this body."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)

    def study(kind, body, *overrides, more="", **keys):
        base, signature = METHODS[kind]
        members = f"def {signature}:\n{textwrap.indent(body, '    ')}\n{more}"
        members += NETWORK * (kind == "backbone")
        text = f"{PRELUDE}class Mine(fairsweep.{base}):\n{textwrap.indent(members, '    ')}"
        (tmp_path / "mine.py").write_text(text)
        trial = {"backbone": "tiny", "image_size": 16, "epochs": 2, "batch_size": 32}
        trial[kind.removeprefix("margin_")] = "mine:Mine"
        return small_study(tmp_path, *overrides, trial=trial, **keys)

    return study


def blamed_line(folder):
    lines = (folder / "mine.py").read_text().splitlines()
    return next((number, line.strip()) for number, line in enumerate(lines, 1) if BLAMED in line)


@pytest.mark.parametrize(
    ("kind", "body", "says"),
    [
        ("pair_loss", "return features.square().mean()!", r"shape \[32\], but gave a scalar"),
        ("pair_loss", "x = features\nreturn x.sum(1, keepdim=True)!", r"gave .* shape \[32, 1\]"),
        ("pair_loss", "return features.detach().sum(1)!", "no gradient with respect to `features`"),
        ("pair_loss", "return (features > 0).float().sum(1)!", "cannot train the backbone"),
        ("pair_loss", "return features.sum(1).detach().requires_grad_()!", "no gradient"),
        ("pair_loss", "return features.sum().item()!", "but gave a float"),
        ("pair_loss", "return features.sum(1).log()!", r"NaN or infinity, in \d+ of 32"),
        ("pair_loss", "x = features @ features!\nreturn x.sum(1)", "RuntimeError: mat1 and mat2"),
        ("pair_loss", "x = batch.label!\nreturn x", "AttributeError.*label"),
        (
            "pair_loss",
            "gaps = (features[:, None] - features).square().sum(2)\n"
            "distances = gaps.sqrt()!\nreturn distances.sum(1)",
            "gradient that is NaN or infinite, from `sqrt`",
        ),
        ("head", "return features.square().mean()!", "a loss for each sample"),
        ("margin_head", "return cosine[:, None] - 0.1!", "a target cosine for each sample"),
        ("margin_head", "return cosine.detach() - 0.1!", "no gradient with respect to `cosine`"),
        ("weighting", "return torch.ones(len(batch.group), 1)!", "a weight for each sample"),
        ("adapter", "return step.features.sum()!", "must return a fairsweep.Adjustment"),
        ("adapter", "return fairsweep.Adjustment(loss=step.features.sum(1))!", "a scalar tensor"),
        ("adapter", "return fairsweep.Adjustment(loss=step.features.detach().norm())!", "gradient"),
        ("meta", "return fairsweep.Adjustment(weight=step.features[:, :1])!", "`weight` for each"),
        ("backbone", "return self.linear(feature_map)[:, :5]!", "`embedding_size` for each image"),
        ("backbone", "x = self.lineal(feature_map)!\nreturn x", "AttributeError.*lineal"),
    ],
)
def test_a_fault_is_refused_at_its_line(study_with, tmp_path, kind, body, says):
    study = study_with(kind, body.replace("!", BLAMED))
    with pytest.raises(InputError, match=says) as refusal:
        check_plug_ins(study.cells)
    number, text = blamed_line(tmp_path)
    assert str(refusal.value).startswith(f"mine.py:{number}: ")
    assert f"\n    {text}\n" in str(refusal.value)


MASKED_ROOT = """\
gaps = (features[:, None] - features).square().sum(2)
return gaps.masked_fill(torch.eye(len(gaps), dtype=torch.bool), 0).sqrt().sum(1)"""


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("pair_loss", "return (normalize(features) @ normalize(features).T - 0.5).relu().sum(1)"),
        # Its backward pass meets infinity on the diagonal, which the mask then drops.
        ("pair_loss", MASKED_ROOT),
        # It gets the study's own batch size.
        ("pair_loss", "return (features @ features.T).topk(32).values.sum(1)"),
        ("margin_head", "return cosine - 0.1"),
        ("weighting", "return 1 + batch.group"),
        ("adapter", "return fairsweep.Adjustment(loss=step.features.square().mean())"),
        ("meta", "return fairsweep.Adjustment(margin=0.1 * step.batch.group)"),
    ],
)
def test_a_sound_plug_in_passes_in_silence(study_with, capsys, kind, body, frozen):
    backbone = [f"backbone={pretrained(frozen=True)}", "image_size=8"] * frozen
    study = study_with(kind, f"print('noise'); breakpoint()\n{body}", *backbone)
    before = torch.get_rng_state()
    assert check_plug_ins(study.cells) == []
    assert capsys.readouterr().out == ""
    assert torch.equal(torch.get_rng_state(), before)


def test_a_loss_on_a_frozen_model_gets_that_models_embeddings(study_with):
    body = "return (features - batch.frozen).square().sum(1)"
    frozen = study_with("pair_loss", body, f"backbone={pretrained(frozen=True)}", "image_size=8")
    assert check_plug_ins(frozen.cells) == []
    with pytest.raises(InputError, match="NoneType"):
        check_plug_ins(study_with("pair_loss", body).cells)


def test_a_detached_hinge_is_refused_though_random_embeddings_would_not_reach_it(study_with):
    body = """\
unit = normalize(features.detach())
impostors = batch.identity[:, None] != batch.identity
return ((unit @ unit.T - 0.6) * impostors).relu().sum(1)"""
    with pytest.raises(InputError, match="cannot train the backbone"):
        check_plug_ins(study_with("pair_loss", body, "backbone.embedding_size=512").cells)


def test_a_slip_is_not_excused_for_naming_a_gpu(study_with):
    with pytest.raises(InputError, match="num_gpus"):
        check_plug_ins(study_with("pair_loss", "return self.context.num_gpus").cells)


def test_an_adapter_may_count_on_the_studys_batch_size(study_with):
    body = "return fairsweep.Adjustment(loss=step.features.topk(32, dim=0).values.mean())"
    assert check_plug_ins(study_with("adapter", body).cells) == []
    large = study_with("adapter", body, "backbone=iresnet18", "image_size=64")
    (warning,) = check_plug_ins(large.cells)
    assert "mine.py:6: the study's batch is too large to check" in warning


COPYING_META = """
class Copying(fairsweep.Meta):
    def forward(self, step):
        head, features = copy.deepcopy(step.objective.head), step.features.detach()
        torch.autograd.grad(head(features, step.batch).sum(), head.centres)
        torch.func.vmap(lambda x: head.lower(x, features, step.batch))(features[:, :3].T)
        return fairsweep.Adjustment()
"""


def test_a_meta_learner_may_copy_a_plug_in_head_and_map_it(study_with, tmp_path):
    (tmp_path / "copying.py").write_text(f"import copy\n{PRELUDE}{COPYING_META}")
    study = study_with("margin_head", "return cosine - 0.1", "meta=copying:Copying")
    assert check_plug_ins(study.cells) == []


def test_a_loss_that_changes_a_buffer_is_told_which(study_with):
    (warning,) = check_plug_ins(
        study_with("pair_loss", "self.weight += 1\nreturn features.sum(1)").cells
    )
    assert "changes the buffer `weight`" in warning


def test_weights_that_no_gradient_reaches_are_named(study_with):
    body = "return self.linear(feature_map).detach() + self.linear.bias"
    (warning,) = check_plug_ins(study_with("backbone", body).cells)
    assert "no gradient reaches linear.weight of Mine" in warning


def test_a_backbone_that_no_gradient_reaches_is_refused(study_with):
    with pytest.raises(InputError, match="no gradient reaches the weights of Mine"):
        check_plug_ins(study_with("backbone", "return self.linear(feature_map).detach()").cells)


def test_a_head_must_use_the_margin_that_a_meta_learner_gives_it(study_with):
    body = "return features.square().sum(1)"
    assert check_plug_ins(study_with("head", body).cells) == []
    with pytest.raises(InputError, match="does not use its `margin`"):
        check_plug_ins(study_with("head", body, "meta={name: mvcom, variations: none}").cells)


def test_each_end_of_a_searched_range_is_tried(study_with):
    settings = "class Settings(fairsweep.PairLoss.Settings):\n    power: float = 1\n"
    search = {"trials": 2, "space": {"pair_loss.power": {"low": 0.5, "high": 1}}}
    body = "return features.sum(1) ** self.power"
    with pytest.raises(InputError, match=r"at pair_loss.power 0.5"):
        check_plug_ins(study_with("pair_loss", body, more=settings, search=search).cells)


def test_a_stage_and_the_hooks_are_checked_too(study_with):
    hook = "def after_epoch(self):\n    self.total.zero_()\n"
    stage = "pretrain={epochs: 1, pair_loss: 'mine:Mine'}"
    study = study_with("pair_loss", "return features.sum(1)", "pair_loss=none", stage, more=hook)
    with pytest.raises(InputError, match=r"mine.py:8: .*total"):
        check_plug_ins(study.cells)


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ("return features.new_zeros(len(features))", "Unless that is a warm-up"),
        ("return (-features.norm(dim=1)).relu()", "gave 0 for every sample"),
        ("raise RuntimeError('Expected a CUDA tensor')", "is not checked here"),
        ("torch.distributed.barrier()", "is not checked here"),
    ],
)
def test_what_may_be_right_in_a_sweep_is_only_warned_of(study_with, body, says):
    (warning,) = check_plug_ins(study_with("pair_loss", body).cells)
    assert says in warning


def test_an_error_on_import_names_its_line(study_with):
    with pytest.raises(InputError, match=r"mine.py:7: cannot import .*\n    limit = unknown"):
        study_with("pair_loss", "return features", more="limit = unknown\n")


def test_plan_and_sweep_refuse_it_but_not_once_its_runs_are_stored(study_with, tmp_path):
    study = study_with("pair_loss", "return features.square().mean()")
    with pytest.raises(InputError, match="but gave a scalar"):
        printed("plan", study.file)
    with pytest.raises(InputError, match="but gave a scalar"):
        run_study(study)
    assert not list(tmp_path.glob("runs/*/trials/*"))
    run_planner(study)
    assert json.loads(printed("plan", study.file, "--json"))["runs_left"] == 0
