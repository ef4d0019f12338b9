import numpy as np
import torch

from tests.trainers.support import (
    TRAIN_IMAGES,
    assert_identical,
    build,
    built_in,
    tiny_study,
)
from trainers.batches.feeder import Feeder
from trainers.data.variations import POSE_CLASSES
from trainers.worker import Worker

BATCHES = [np.arange(40, 0, -2), np.arange(20), np.arange(30, 50)]


def feed(names=(), stream="stream", **worker):
    augmentations = {name: build("augment", name) for name in names}
    return list(Feeder(TRAIN_IMAGES, 8, augmentations, Worker(**worker)).feed(BATCHES, stream))


def test_the_feeder_gives_scaled_images_with_their_labels():
    for indices, (images, batch) in zip(BATCHES, feed(), strict=True):
        expected = (TRAIN_IMAGES.read(indices, 8).transpose(0, 3, 1, 2) - 127.5) / 127.5
        np.testing.assert_allclose(images, expected, atol=2e-7)
        assert np.array_equal(batch.identity, TRAIN_IMAGES.labels.identity[indices])
        assert np.array_equal(batch.group, TRAIN_IMAGES.labels.group[indices])


def test_variation_labels_say_which_images_were_augmented():
    for (plain, _), (images, batch) in zip(feed(), feed(["occlusion"]), strict=True):
        assert torch.equal((images != plain).flatten(1).any(1), batch.variations["occlusion"] > 0)


def test_each_batch_stream_and_augmentation_has_draws_of_its_own():
    draws = [
        tuple((levels > 0).tolist())
        for stream in ("one", "two")
        for _, batch in feed(["blur", "occlusion"], stream)
        for levels in batch.variations.values()
    ]
    assert len(set(draws)) == 12


def test_shards_join_into_the_augmented_batch_of_one_worker():
    names = built_in("augment")
    shards = [feed(names, rank=rank, count=2) for rank in range(2)]
    for (images, batch), first, second in zip(feed(names), *shards, strict=True):
        assert_identical(torch.cat([first[0], second[0]]), images)
        assert_identical(vars(second[1]), vars(batch))


def make_feeder(*augment, **classes):
    images = tiny_study({}, "data.train.identities=60").data.train
    return images, Feeder(images, 8, {n: build("augment", n) for n in augment}, Worker(), classes)


def test_a_flip_mirrors_the_pose_label():
    images, feeder = make_feeder("flip", pose=POSE_CLASSES)
    _, batch = next(feeder.feed([np.arange(len(images))], "stream"))
    yaw = np.where(batch.variations["flip"], -images.yaw, images.yaw)
    assert batch.variations["pose"].tolist() == (np.round(yaw / 30) + 3).tolist()


def test_each_rebalanced_batch_evens_out_its_own_variation_alone():
    _, feeder = make_feeder("blur", occluded=("no", "yes"))
    shares = [
        [float((batch.variations[name] > 0).float().mean()) for name in ("occluded", "blur")]
        for _, batch in feeder.feed_rebalanced(["occluded", "blur"], 3000, "stream")
    ]
    assert np.abs(np.array(shares) - [[0.5, 0.3], [0.1, 0.8]]).max() < 0.04
