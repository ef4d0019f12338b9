import json
import pickle
import sys
from dataclasses import replace

import pytest
import torch

from analysis.errors import InputError
from tests.trainers.backbones.arcface_torch import arcface_torch_shapes
from tests.trainers.support import assert_identical, build, make_context
from trainers.saved.models import describe_model, load_backbone
from trainers.worker import Worker


def declared(depths, side=7, features=512):
    """arcface_torch's names and shapes, in a few bytes: each tensor repeats one value."""
    shapes = arcface_torch_shapes(depths) | {"fc.weight": (features, 512 * side**2)}
    vectors = {
        key for key in shapes if key.startswith(("features.", "fc.")) and shapes[key] == (512,)
    }
    return {
        k: torch.zeros(()).expand((features,) if k in vectors else s) for k, s in shapes.items()
    }


def tiny(size=24):
    return build("backbone", "tiny", make_context(image_size=size), embedding_size=16).eval()


@pytest.fixture
def save(tmp_path):
    def save(content, name="model.pt", **recipe):
        torch.save(content, tmp_path / name)
        if recipe:
            (tmp_path / "recipe.json").write_text(json.dumps({"settings": recipe}))
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("name", "depths", "side", "features"),
    [("iresnet18", (2, 2, 2, 2), 7, 512), ("iresnet50", (3, 4, 14, 3), 4, 128)],
)
def test_the_network_is_inferred_from_the_tensors(save, name, depths, side, features):
    model = describe_model(save(declared(depths, side, features)))
    assert (model.backbone, model.image_size) == (name, 16 * side)
    assert model.settings == {"embedding_size": features}
    assert {pickle.loads(pickle.dumps(model))} == {model}


def test_a_checkpoint_a_wrapped_model_and_half_precision_give_the_same_network(save):
    network, images = tiny().half().float(), torch.randn(3, 3, 24, 24)
    weights = network.state_dict()
    files = [
        save(weights),
        save({f"module._orig_mod.{key}": value for key, value in weights.items()}, "wrapped.pt"),
        save({key: value.half() for key, value in weights.items()}, "half.pt"),
        save({"epoch": 3, "state_dict_backbone": weights, "state_optimizer": {}}, "checkpoint.pt"),
    ]
    models = [describe_model(file) for file in files]
    assert len({replace(model, path=None) for model in models}) == 1
    for model in models:
        torch.testing.assert_close(load_backbone(model, Worker())(images), network(images))


def test_a_recipe_or_the_caller_gives_a_size_that_the_tensors_leave_open(save):
    path = save(tiny(20).state_dict())
    assert describe_model(path).image_size == 24
    assert describe_model(path, image_size=20).image_size == 20
    with pytest.raises(InputError, match="does not fit tiny at 32 pixels"):
        describe_model(path, image_size=32)
    save(tiny(20).state_dict(), backbone="tiny", image_size=20, **{"backbone.embedding_size": 16})
    assert describe_model(path.parent) == describe_model(path)
    assert describe_model(path).image_size == 20


class Marker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_a_checkpoint_cannot_run_code(save, tmp_path):
    marker = tmp_path / "marker"
    (tmp_path / "bare.pt").write_bytes(pickle.dumps(Marker(marker)))
    beside_weights = save({"state_dict_backbone": tiny().state_dict(), "extra": Marker(marker)})
    for path in (beside_weights, tmp_path / "bare.pt"):
        with pytest.raises(InputError, match="only tensors"):
            describe_model(path)
    assert not marker.exists()
    torch.load(beside_weights, weights_only=False)["extra"].close()
    assert marker.exists()


def test_a_recipe_imports_a_plug_in_only_from_the_folder_given(save, tmp_path, monkeypatch):
    (tmp_path / "saved_net.py").write_text("from trainers.backbones.tiny import Tiny as Net\n")
    monkeypatch.syspath_prepend(tmp_path)
    network = tiny()
    recipe = {"backbone": "saved_net:Net", "image_size": 24, "backbone.embedding_size": 16}
    path = save(network.state_dict(), **recipe)
    for plugins in (None, tmp_path / "other"):
        with pytest.raises(InputError, match="--plugins"):
            describe_model(path, plugins=plugins)
    assert "saved_net" not in sys.modules
    loaded = load_backbone(describe_model(path, plugins=tmp_path), Worker())
    assert_identical(loaded.state_dict(), network.state_dict())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"patch_embed.weight": torch.zeros(4, 4)}, "is none of tiny.*named patch_embed.weight"),
        (dict(list(tiny().state_dict().items())[1:]), "it lacks convolutions.0.weight"),
        ({"weight": torch.zeros(()).expand(10**6, 10**6)}, "declares more than"),
        ({"weight": torch.zeros(2, device="meta")}, "does not hold"),
        ([torch.zeros(2)], "does not hold"),
        ({}, "does not hold"),
    ],
)
def test_other_contents_are_refused(save, content, message):
    with pytest.raises(InputError, match=message):
        describe_model(save(content))


def test_a_wrong_folder_or_a_changed_file_says_what_to_do(save, tmp_path):
    (tmp_path / "trials/1").mkdir(parents=True)
    (tmp_path / "trials/1/recipe.json").write_text("{")
    for path, message in (
        ("", "whole study"),
        ("trials/1", "was stopped"),
        ("x.pt", "cannot read"),
    ):
        with pytest.raises(InputError, match=message):
            describe_model(tmp_path / path)
    with pytest.raises(InputError, match=r"recipe\.json is damaged"):
        describe_model(save(tiny().state_dict(), "trials/1/model.pt"))
    model = describe_model(save(tiny().state_dict()))
    save(tiny(32).state_dict())
    with pytest.raises(InputError, match="has changed"):
        load_backbone(model, Worker())
