import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

DESCON = {"head.scale": 8, "pair_loss": "descon", "weighting": "group", "optimizer.lr": 0.01}
aten = torch.ops.aten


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
                    kept.copy_(new.reshape(kept.shape))


def assert_same_training(ours, plain, epochs=2, **tolerance):
    for _ in range(epochs):
        torch.testing.assert_close(ours.run_epoch(), plain.run_epoch(), **tolerance)
    for part in ("backbone", "objective"):
        states = (getattr(training, part).state_dict() for training in (ours, plain))
        torch.testing.assert_close(*states, **tolerance)
    assert not ours.worker.notices
