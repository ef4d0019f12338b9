import pytest
import torch

from tests.trainers.backbones.arcface_torch import arcface_torch_shapes
from tests.trainers.support import build, make_context

# Depths, and the parameter counts of insightface's arcface_torch networks.
IRESNETS = {
    "iresnet18": ((2, 2, 2, 2), 24_025_600),
    "iresnet34": ((3, 4, 6, 3), 34_139_328),
    "iresnet50": ((3, 4, 14, 3), 43_590_848),
    "iresnet100": ((3, 13, 30, 3), 65_156_160),
}


def without_weights(name, image_size=112, **settings):
    with torch.device("meta"):
        return build("backbone", name, make_context(image_size=image_size), **settings)


@pytest.mark.parametrize("name", IRESNETS)
def test_iresnet_has_the_parameters_of_arcface_torch(name):
    network, (depths, count) = without_weights(name), IRESNETS[name]
    shapes = {key: tuple(value.shape) for key, value in network.state_dict().items()}
    assert shapes == arcface_torch_shapes(depths)
    assert sum(parameter.numel() for parameter in network.parameters()) == count
    frozen = [key for key, value in network.named_parameters() if not value.requires_grad]
    assert frozen == ["features.weight"]


def test_iresnet_computes_what_its_parameter_names_mean():
    network = build("backbone", "iresnet18", make_context(image_size=20), embedding_size=8)
    weights, functional = network.state_dict(), torch.nn.functional
    assert (weights["features.weight"] == 1).all()
    for value in weights.values():
        if value.ndim == 1:
            value.uniform_(0.1, 0.9)

    def convolve(x, name, stride=1):
        kernel = weights[f"{name}.weight"]
        return functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)

    def norm(x, name):
        keys = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(weights[f"{name}.{key}"] for key in keys))

    images = torch.randn(2, 3, 20, 20)
    x = functional.prelu(norm(convolve(images, "conv1"), "bn1"), weights["prelu.weight"])
    for stage in range(1, 5):
        for index, stride in enumerate((2, 1)):
            block = f"layer{stage}.{index}"
            y = norm(convolve(norm(x, f"{block}.bn1"), f"{block}.conv1"), f"{block}.bn2")
            y = functional.prelu(y, weights[f"{block}.prelu.weight"])
            y = norm(convolve(y, f"{block}.conv2", stride), f"{block}.bn3")
            if index == 0:
                x = norm(convolve(x, f"{block}.downsample.0", 2), f"{block}.downsample.1")
            x = x + y
    x = functional.linear(norm(x, "bn2").flatten(1), weights["fc.weight"], weights["fc.bias"])
    torch.testing.assert_close(network.eval()(images), norm(x, "features"))


@pytest.mark.parametrize("name", ["tiny", "iresnet18", "mobilefacenet"])
@pytest.mark.parametrize("size", [33, 112])
def test_any_image_size_gives_the_embedding_size(name, size):
    network = without_weights(name, size, embedding_size=40)
    feature_map = network.trunk(torch.empty(2, 3, size, size, device="meta"))
    # The neck runs on the CPU, because the meta device has no autocast.
    assert network.to_empty(device="cpu").neck(torch.zeros(feature_map.shape)).shape == (2, 40)
