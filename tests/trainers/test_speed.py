"""The compiled and replayed step computes what the plain one does."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from tests.trainers.contract import COMPONENTS, META_SET, training_with
from tests.trainers.support import (
    TRAIN_IMAGES,
    PlainBackbone,
    make_meta_training,
    make_training,
    tiny_study,
)
from tests.trainers.two_workers import float64
from trainers.assembly import Assembly
from trainers.embed import embed
from trainers.meta.look_ahead import LookAhead
from trainers.speed.cpu_kernels import cpu_kernels
from trainers.speed.replay import Replay

DESCON = {"head.scale": 8, "pair_loss": "descon", "weighting": "group", "optimizer.lr": 0.01}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
aten = torch.ops.aten


@pytest.fixture
def without_code_generation():
    """Traces and differentiates as always, but spares the minutes that C++ compilers take."""
    torch.compiler.reset()
    with torch.compiler.set_stance(force_backend="aot_eager"):
        counters.clear()
        yield
    assert not counters["graph_break"]
    torch.compiler.reset()


def assert_same_training(ours, plain, epochs=2, **tolerance):
    for _ in range(epochs):
        torch.testing.assert_close(ours.run_epoch(), plain.run_epoch(), **tolerance)
    for part in ("backbone", "objective"):
        states = (getattr(training, part).state_dict() for training in (ours, plain))
        torch.testing.assert_close(*states, **tolerance)
    assert not ours.worker.notices


@pytest.mark.parametrize(
    ("height", "width", "stride"), [(2, 2, 1), (4, 3, 1), (7, 8, 2), (1, 1, 2)]
)
@pytest.mark.parametrize("slopes", [1, 5])
def test_the_cpu_kernels_equal_pytorchs_to_the_second_derivative(height, width, stride, slopes):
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


@pytest.mark.slow
def test_compiled_training_and_embedding_equal_plain_ones():
    ours, plain = make_training(DESCON, compile=True), make_training(DESCON)
    assert_same_training(ours, plain, epochs=1, rtol=1e-3, atol=1e-4)
    embeddings = (embed(each.backbone, TRAIN_IMAGES, each.worker) for each in (ours, plain))
    torch.testing.assert_close(*embeddings, rtol=1e-3, atol=1e-3)
    assert ours.worker.describe() == "1 x CPU, float32, compiled"


def test_a_later_trial_with_other_searched_values_compiles_nothing(without_code_generation):
    def graphs_after(values):
        training = make_training(DESCON | values, compile=True)
        training.run_epoch()
        embed(training.backbone, TRAIN_IMAGES, training.worker)
        return counters["stats"]["unique_graphs"]

    # The blocks in training and in scoring, and the objective.
    assert graphs_after({}) == 3
    values = {"pair_loss.k": 3, "pair_loss.weight": 0.2, "head.margin": 0.1, "head.scale": 30}
    assert graphs_after(values | {"optimizer.lr": 0.3}) == 3


def test_a_compiled_meta_step_equals_a_plain_one(without_code_generation):
    trial = {
        "head.scale": 8,
        "meta.variations": ["group"],
        "meta.warmup": 0,
        "backbone.dropout": 0.2,
    }
    with float64():
        ours, plain = make_meta_training(trial, compile=True), make_meta_training(trial)
        assert_same_training(ours, plain, rtol=1e-8, atol=1e-9)


def test_a_trial_in_a_later_thread_can_still_look_ahead(without_code_generation):
    """Ray Tune gives each trial of a reused actor a new thread."""
    for trial in ({"meta.lr": 0}, {"image_size": 10, "meta.variations": ["group"]}):
        training = make_meta_training(trial, compile=True)
        with ThreadPoolExecutor(1) as thread:
            curves = thread.submit(training.run_epoch).result()
    assert "residual/group/A" in curves and not training.worker.notices


def test_where_compiling_fails_training_goes_on_with_a_notice():
    def broken(graph, inputs):
        raise RuntimeError("no working compiler")

    torch.compiler.reset()
    ours, plain = make_training(compile=True), make_training()
    with torch.compiler.set_stance(force_backend=broken):
        assert ours.run_epoch() == plain.run_epoch()
    (notice,) = ours.worker.notices
    assert notice.startswith("torch.compile failed") and "compiled" not in ours.worker.describe()


class RecordedOperations(TorchDispatchMode):
    """Does on a CPU what a CUDA graph does: repeats the same kernels on the same memory."""

    # Each makes the host wait for a GPU or copies from it, which a graph cannot record.
    FORBIDDEN = (
        *(aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.lift_fresh),
        *(aten._unique2, aten.equal, aten.is_nonzero, aten.item, aten.bincount),
    )

    def __init__(self):
        super().__init__()
        self.calls, self.replays = [], 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert function.overloadpacket not in self.FORBIDDEN, function
        if function.overloadpacket in (aten.index, aten.index_put_, aten.index_put):
            assert all(index is None or index.dtype != torch.bool for index in args[1]), function
        result = function(*args, **(kwargs or {}))
        if function.namespace == "aten":
            self.calls.append((function, args, kwargs or {}, result))
        return result

    def warm_up(self, work):
        return work()

    def record(self, work):
        with self:
            return work()

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        # Unlike a GPU's, this recording has run its step already.
        for function, args, kwargs, result in self.calls if self.replays > 1 else ():
            again = function(*args, **kwargs)
            for kept, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                if torch.is_tensor(kept) and kept.data_ptr() != new.data_ptr():
                    kept.copy_(new)


REPLAYED = [
    (kind, name)
    for kind, name in COMPONENTS
    if kind in ("adapter", "head", "pair_loss", "weighting", "optimizer") and name != "gac"
]


@pytest.mark.parametrize(("kind", "name"), REPLAYED)
def test_a_replayed_step_follows_new_batches_rates_and_state(kind, name):
    ours, plain = (training_with(kind, name, epochs=4) for _ in range(2))
    ours.replay = Replay(graph := RecordedOperations(), ours.worker)
    assert_same_training(ours, plain, epochs=4, rtol=1e-4, atol=1e-5)
    assert graph.replays == 9


def test_a_step_that_cannot_be_recorded_runs_as_it_is_with_a_notice():
    class Unrecordable(RecordedOperations):
        def record(self, work):
            raise RuntimeError("operation not permitted when stream is capturing")

    ours, plain = make_training(), make_training()
    ours.replay = Replay(Unrecordable(), ours.worker)
    assert [ours.run_epoch() for _ in range(2)] == [plain.run_epoch() for _ in range(2)]
    assert "without a CUDA graph" in ours.worker.notices[0]


@pytest.mark.parametrize(
    ("trial", "replayable"),
    [
        (DESCON, True),
        ({"meta": "mvcom"}, False),
        ({"adapter": "gac"}, False),
        ({"backbone": "tests.trainers.support:PlainBackbone"}, False),
    ],
)
def test_only_steps_that_are_known_to_repeat_are_replayed(trial, replayable):
    study = tiny_study(trial, META_SET)
    assert Assembly(study.cells[0].settings({}), study.data).is_replayable == replayable


@needs_gpu
@pytest.mark.parametrize(("kind", "name"), REPLAYED)
def test_a_gpu_compiles_and_replays_each_component(kind, name):
    gpu = {"device": torch.device("cuda"), "precision": "fp32"}
    ours, plain = (training_with(kind, name, compile=each, **gpu) for each in (True, False))
    assert ours.replay is not None
    assert_same_training(ours, plain, rtol=0.05, atol=0.02)


@needs_gpu
def test_a_gpu_goes_on_after_a_step_that_cannot_be_recorded():
    training = make_training({"backbone.dropout": 0.2}, device=torch.device("cuda"))
    training.backbone.projection.register_forward_hook(
        lambda _, __, out: out + 0 * out.sum().item()
    )
    assert all(math.isfinite(training.run_epoch()["loss"]) for _ in range(2))
    assert "without a CUDA graph" in training.worker.notices[0]


@needs_gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_gpu_compiles_the_meta_gradient(precision):
    gradients = []
    for compiled in (True, False):
        worker = {"device": torch.device("cuda"), "precision": precision, "compile": compiled}
        training = make_meta_training({"backbone": "iresnet18", "head.scale": 8}, **worker)
        step = training.forward(0, *next(training.begin_epoch(range(1))), 0.01)
        look = LookAhead(step, step.features.new_zeros(24), 0.01)
        gradients.append(look.gradient(look.direction(step.images, lambda f: f.square().mean())))
        assert not training.worker.notices
    assert torch.cosine_similarity(*gradients, dim=0) > 0.95
