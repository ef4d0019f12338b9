import numpy as np
import pytest

from tests.trainers.data.formats.support import save_images
from tests.trainers.data.support import read
from trainers.data.reading.occluded import OcclusionSettings, occlude


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    root = tmp_path_factory.mktemp("faces")
    save_images(root, [f"{person}/{n}.png" for person in "abcd" for n in range(10)])
    return read(root)[0]


def covered(images, size=112, **settings):
    occluded = occlude(images, OcclusionSettings(**settings))
    return (occluded.read(np.arange(len(images)), size) == 0).all(axis=3)


def test_each_image_gets_one_square_and_is_otherwise_untouched(images):
    black, rows = covered(images), np.arange(len(images))
    sides = black.any(axis=1).sum(axis=1)
    assert set(sides) == {5, 11, 17, 23, 29} and (black.sum(axis=(1, 2)) == sides**2).all()
    after = occlude(images, OcclusionSettings()).read(rows, 112)
    assert (after == images.read(rows, 112))[~black].all()
    assert (covered(images, 56, sizes=[28]).sum(axis=(1, 2)) == 14**2).all()


def test_the_squares_depend_on_the_seed_and_the_image_alone(images):
    some = np.array([30, 4, 17])
    assert (covered(images.take(some)) == covered(images)[some]).all()
    assert (covered(images, seed=1) != covered(images)).any(axis=(1, 2)).all()


def test_other_pixels_have_another_id(images):
    keys = ({}, {"seed": 1}, {"sizes": [40]})
    variants = [occlude(images, OcclusionSettings(**settings)) for settings in keys]
    assert len({each.pixels_id for each in (images, *variants)}) == 4
