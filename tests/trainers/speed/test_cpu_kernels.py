import math

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.trainers.support import (
    PlainBackbone,
    make_training,
)
from trainers.speed.cpu_kernels import cpu_kernels


@pytest.mark.parametrize(
    ("height", "width", "stride"), [(2, 2, 1), (4, 3, 1), (7, 8, 2), (1, 1, 2)]
)
@pytest.mark.parametrize("slopes", [1, 5])
def test_the_cpu_kernels_equal_pytorchs_to_the_second_derivative(
    monkeypatch, height, width, stride, slopes
):
    monkeypatch.setattr("trainers.speed.cpu_kernels._MAX_POSITIONS", 16)
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Conv2d(256, 5, 3, stride, padding=1), nn.PReLU(slopes)).double()
    nn.init.normal_(layers[1].weight)
    images = torch.randn(3, 256, height, width, dtype=torch.float64, requires_grad=True)
    inputs = [images, *layers.parameters()]

    def derivatives(output):
        first = torch.autograd.grad(output.sin().sum(), inputs, create_graph=True)
        return output, first, torch.autograd.grad(sum(g.square().sum() for g in first), inputs)

    with cpu_kernels():
        hidden = layers[0](images)
        ours = layers[1](hidden)
    assert "Convolution" not in hidden.grad_fn.name() and "_PReLU" in ours.grad_fn.name()
    torch.testing.assert_close(derivatives(ours), derivatives(layers(images)))


class Checkpointed(PlainBackbone):
    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.block = nn.Sequential(self.convolution, nn.PReLU(4))

    def trunk(self, images):
        return checkpoint(self.block, images, use_reentrant=False)


def test_a_plug_in_keeps_pytorchs_own_kernels():
    training = make_training({"backbone": f"{__name__}:Checkpointed"})
    assert math.isfinite(training.run_epoch()["loss"])
