import os
import tempfile

import numpy as np
import pytest
import torch

from tests.trainers.support import TRAIN_IMAGES, assert_identical
from trainers.batches import pixels
from trainers.batches.pixel_cache import open_cache
from trainers.data.image_set import ImageSet
from trainers.worker import Worker

BATCHES = [np.array([5, 0, 5, 9]), np.array([3, 9, 70, 1])]
EXPECTED = [torch.from_numpy(TRAIN_IMAGES.read(batch, 8)) for batch in BATCHES]

pytestmark = pytest.mark.filterwarnings("ignore:This process")


@pytest.fixture(autouse=True)
def cached_files(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(pixels, "IN_PROCESS_BYTES", 0)
    return lambda: sorted(file.stat().st_size for file in tmp_path.glob("*/*.pixels"))


def streamed(reread=True, **worker):
    return list(pixels.Pixels(TRAIN_IMAGES, 8, Worker(**worker), reread).stream(BATCHES))


def bytes_at(size):
    return len(TRAIN_IMAGES) * (1 + 3 * size**2)


@pytest.mark.parametrize("loaders", [0, 2])
@pytest.mark.parametrize("options", [{"reread": False}, {"pixel_cache": 100}])
def test_uncached_images_stream_in_order_and_draw_no_random_numbers(loaders, options, cached_files):
    random_state = torch.get_rng_state()
    assert_identical(streamed(loaders=loaders, **options), EXPECTED)
    assert_identical(torch.get_rng_state(), random_state)
    assert not cached_files()


def test_what_one_trials_loaders_decoded_is_not_decoded_by_the_next(monkeypatch):
    assert_identical(streamed(loaders=2), EXPECTED)
    monkeypatch.delattr(ImageSet, "read")
    assert_identical(streamed(), EXPECTED)


def test_the_sets_that_were_used_longest_ago_make_room(cached_files, tmp_path):
    limit = bytes_at(8) + bytes_at(9) + bytes_at(10) - 1
    evicted = open_cache(TRAIN_IMAGES, 8, limit)
    os.utime(next(tmp_path.glob("*/*.pixels")), (1, 1))
    for size in (9, 10):
        open_cache(TRAIN_IMAGES, size, limit)
    assert cached_files() == [bytes_at(9), bytes_at(10)]
    assert np.array_equal(evicted.read(BATCHES[0]), EXPECTED[0])


def test_without_a_place_for_the_cache_images_are_decoded_each_time(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    assert_identical(streamed(), EXPECTED)
