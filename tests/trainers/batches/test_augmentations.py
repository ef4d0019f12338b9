import itertools

import numpy as np
import pytest
import torch
from scipy import ndimage

from tests.trainers.support import build, built_in, make_context

ALMOST_ONE = 1 - 2**-53


def augment(name, size, levels, positions=None, **settings):
    """Random images before and after, as arrays."""
    augmentation = build("augment", name, make_context(image_size=size), **settings)
    images = 1.8 * torch.rand(len(levels), 3, size, size) - 0.9
    positions = torch.tensor(positions or [(0.3, 0.8)] * len(levels), dtype=torch.float64)
    return images.numpy(), augmentation(images.clone(), torch.tensor(levels), positions).numpy()


@pytest.mark.parametrize("name", built_in("augment"))
def test_level_zero_leaves_an_image_alone_beside_one_that_changes(name):
    before, after = augment(name, 112, [0, 1])
    assert np.array_equal(after[0], before[0])
    assert not np.array_equal(after[1], before[1])


@pytest.mark.parametrize("name", built_in("augment"))
@pytest.mark.parametrize("probability", [0, 0.3, 1])
def test_levels_share_the_probability_equally(name, probability):
    augmentation = build("augment", name, probability=probability)
    levels = len(augmentation.level_names) - 1
    drawn = augmentation.level((torch.arange(1000, dtype=torch.float64) + 0.5) / 1000)
    shares = np.bincount(drawn, minlength=levels + 1) / 1000
    assert shares == pytest.approx([1 - probability] + [probability / levels] * levels)


def test_flip_mirrors_left_and_right():
    before, after = augment("flip", 8, [1])
    assert np.array_equal(after, before[..., ::-1])


def test_shift_reaches_every_offset_and_repeats_the_edge():
    draws = {-2: 0, -1: 0.3, 0: 0.5, 1: 0.7, 2: ALMOST_ONE}
    offsets = list(itertools.product(draws, repeat=2))
    before, after = augment("shift", 32, [1] * 25, [(draws[y], draws[x]) for y, x in offsets])
    for image, moved, (y, x) in zip(before, after, offsets, strict=True):
        assert np.array_equal(moved, ndimage.shift(image, (0, -y, -x), order=0, mode="nearest"))


@pytest.mark.parametrize("size", [112, 32])
def test_blur_is_a_gaussian_over_the_pixels_that_exist(size):
    before, after = augment("blur", size, [1, 2, 3, 4])
    # OpenCV's deviations for kernels of 3, 7, 11 and 15 pixels.
    for image, blurred, sigma in zip(before, after, (0.8, 1.4, 2.0, 2.6), strict=True):
        total, weight = (
            ndimage.gaussian_filter(x, sigma * size / 112, mode="constant", truncate=8, axes=(1, 2))
            for x in (image, np.ones_like(image))
        )
        np.testing.assert_allclose(blurred, total / weight, atol=1e-6)


@pytest.mark.parametrize(("size", "sides"), [(112, (5, 11, 17, 23, 29)), (32, (1, 3, 5, 7, 8))])
def test_occlusion_is_a_whole_black_square_even_in_a_corner(size, sides):
    expected, after = augment("occlusion", size, [1, 2, 3, 4, 5], [(0, ALMOST_ONE)] * 5)
    for image, side in zip(expected, sides, strict=True):
        image[:, :side, -side:] = -1
    assert np.array_equal(after, expected)
