import numpy as np
import pytest

from trainers.data.imbalance import Imbalance, cut
from trainers.loop import Training
from trainers.worker import Worker

EVEN = (
    "data: {validation: 0.25, train: {format: synthetic, identities: 80, groups: 2, imbalance: 1,"
    " min_images: 20, max_images: 20}}\n"
    "trial: {backbone: tiny, image_size: 8, batch_size: 16, epochs: 1}\n"
)


def test_imbalance_is_ablated_and_changes_no_id_while_off(load):
    plain = load(EVEN).cells[0].recipe({}, 0)
    study = load(
        EVEN
        + "ablate: {imbalance: [none, {tail: 1, seed: 3}, "
        + "{mix: {a: 3, B: 1}}, {mix: {B: 25, A: 75}}]}"
    )
    off, inert, mixed, same = (cell.recipe({}, 0) for cell in study.cells)
    assert plain.id == off.id == inert.id != mixed.id == same.id
    training = Training(mixed, study.data, Worker())
    assert training.objective.head.context.group_sizes.tolist() == [30 * 20, 10 * 20]
    assert np.isfinite(training.run_epoch()["loss"])
    staged = load(EVEN, "imbalance.tail=4", "pretrain.epochs=1").cells[0].recipe({}, 0)
    assert staged.stage.inputs["train"] == staged.inputs["train"] != plain.inputs["train"]
    assert load(EVEN, "imbalance.tail=4", "imbalance=none").cells[0].recipe({}, 0).id == plain.id


def test_cuts_have_the_mix_and_the_tail_that_they_ask_for(load):
    train = load(EVEN).data.train
    small, large = (cut(train, Imbalance((("A", a), ("B", 1 - a)), 20)) for a in (0.25, 0.5))
    assert np.bincount(small.labels.identity_groups).tolist() == [5, 15]
    assert set(small.labels.identity_names[:5]) < set(large.labels.identity_names)
    assert cut(train, Imbalance((("A", 0), ("B", 1)))).labels.group_names == ("B",)
    tailed = cut(train, Imbalance(tail=10)).labels
    expected = [round(20 * 10 ** (-rank / 29)) for rank in range(30)]
    for group in range(2):
        assert sorted(tailed.identity_sizes[tailed.identity_groups == group])[::-1] == expected
    assert len({cut(train, Imbalance(tail=10, seed=seed)).fingerprint for seed in (0, 0, 1)}) == 2


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("imbalance=3", "write imbalance as"),
        ("imbalance.tale=3", "Did you mean 'tail'"),
        ("imbalance.tail=0.1", "greater than or equal to 1"),
        ("imbalance.mix={A: 1}", "no share to B"),
        ("imbalance.mix={A: 1, C: 1}", "no group 'C'"),
        ("imbalance.mix={A: 1000, B: 1}", "leaves B none"),
        ("imbalance.mix={A: 0, B: 0}", "a share above 0"),
        ("imbalance={mix: {A: 3, B: 1}, identities: 41}", "enough for only 40 in this mix"),
    ],
)
def test_an_impossible_imbalance_is_refused(refusal, setting, message):
    assert message in refusal(EVEN, setting)
