from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from analysis.errors import InputError
from tests.trainers.support import build, built_in, make_context, tiny_study


def epoch(sizes, batch_size, name="mated", seed=0, **settings):
    """The batches as image indices, identities and groups."""
    context = make_context(sizes, batch_size=batch_size)
    sampler = build("sampler", name, context, **settings)
    assert not list(sampler.problems(sampler.settings, context))
    ordered = np.arange(len(context.identity_sizes), dtype=np.int32).repeat(context.identity_sizes)
    identity = np.random.default_rng(0).permutation(ordered)
    images = sampler.epoch(identity, np.random.default_rng(seed))
    return images, identity[images], context.identity_groups[identity[images]]


@st.composite
def populations(draw, smallest):
    """Sizes, batch size and settings that the mated sampler accepts."""
    count = st.integers(smallest, 6) | st.integers(smallest, 40)
    sizes = draw(st.lists(st.lists(count, min_size=2, max_size=25), min_size=1, max_size=4))
    chunk = draw(st.sampled_from([2, 3, 4]))
    batch_size = chunk * (2 * len(sizes) + draw(st.integers(0, 6)))
    assume(min(map(max, sizes)) > 1 and sum(map(sum, sizes)) >= batch_size)
    return {
        "sizes": sizes,
        "batch_size": batch_size,
        "seed": draw(st.integers(0, 1000)),
        "images_per_identity": chunk,
        "quotas": draw(st.sampled_from(["proportional", "uniform"])),
    }


@given(populations(smallest=1))
def test_every_batch_is_full_and_has_a_mated_pair_from_every_group(population):
    images, identities, groups = epoch(**population)
    sizes, batch_size = population["sizes"], population["batch_size"]
    assert images.shape == (sum(map(sum, sizes)) // batch_size, batch_size)
    for image, identity, group in zip(images, identities, groups, strict=True):
        mated = (identity[:, None] == identity) & (image[:, None] != image)
        assert set(group[mated.any(1)]) == set(range(len(sizes)))
        assert np.bincount(group).min() >= 2 * population["images_per_identity"]


@given(populations(smallest=2))
def test_an_identity_has_one_chunk_in_a_batch_unless_it_has_more_chunks_than_batches(population):
    _, identities, _ = epoch(**population)
    chunk, totals = population["images_per_identity"], Counter(identities.flat)
    for batch in identities:
        for identity, count in Counter(batch).items():
            assert count % chunk == 0
            assert count == chunk or totals[identity] > chunk * len(identities)


@given(populations(smallest=1))
def test_an_identity_with_one_image_is_never_its_own_mate(population):
    _, identities, _ = epoch(**population)
    sizes = np.concatenate(population["sizes"])
    for batch in identities:
        assert all(count == 1 for who, count in Counter(batch).items() if sizes[who] == 1)


@pytest.mark.parametrize(
    ("identities", "quotas", "expected"),
    [
        ((30, 20, 10), "proportional", [12, 8, 4]),
        ((30, 20, 10), "uniform", [8, 8, 8]),
        ((20, 20, 20), "proportional", [8, 8, 8]),
        ((100, 2, 2), "proportional", [16, 4, 4]),
    ],
)
def test_groups_get_their_quota_in_every_batch(identities, quotas, expected):
    _, _, groups = epoch([[4] * count for count in identities], 24, quotas=quotas)
    assert all(np.bincount(batch).tolist() == expected for batch in groups)


@pytest.mark.parametrize("chunk", [2, 4])
def test_an_epoch_has_every_image_once_when_they_divide_evenly(chunk):
    images, identities, _ = epoch([[4, 8] * 8, [4, 8] * 4], 24, images_per_identity=chunk)
    assert sorted(images.flat) == list(range(144))
    assert all(set(Counter(batch).values()) == {chunk} for batch in identities)


@pytest.mark.parametrize("name", built_in("sampler"))
def test_a_long_tail_with_singletons_is_covered_over_epochs(name):
    sizes = [[60, 25, 9, 5, 3, 3, 2, 2, 1, 1, 1], [7, 3, 2, 2, 1]]
    seen = {image for seed in range(30) for image in epoch(sizes, 16, name, seed)[0].flat}
    assert seen == set(range(127))


def test_singletons_get_their_share_of_an_epoch():
    images, _, _ = epoch([[2] * 20 + [1] * 40], 8)
    assert sorted(images.flat) == list(range(80))


def test_groups_are_spread_over_the_shards_of_a_batch():
    _, _, groups = epoch([[4] * 100] * 2, 16)
    assert groups[:, :8].mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("name", built_in("sampler"))
def test_batches_depend_on_the_generator_alone(name):
    first, again, other = (epoch([[3] * 9] * 2, 8, name, seed)[0] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_random_batches_repeat_nothing_and_drop_a_last_lone_image():
    images, _, _ = epoch([[5] * 5], 8, "random")
    assert images.shape == (3, 8)
    assert len(set(images.flat)) == 24


def test_a_group_of_singletons_is_refused_by_name():
    context = make_context([[4, 4], [1, 1, 1]], batch_size=8)
    sampler = build("sampler", "mated", context)
    (problem,) = sampler.problems(sampler.settings, context)
    assert "'g1' has no mated pairs" in problem.text


@pytest.mark.parametrize(
    ("trial", "message"),
    [
        ({"pair_loss": "descon", "sampler": "random"}, "needs batches with mated pairs"),
        ({"pair_loss": "triplet", "batch_size": 10}, "batch_size 10 .* 3 groups .* need 12"),
        ({"sampler": "mated", "batch_size": 13}, "batch_size 13 is not a multiple .* 2"),
    ],
)
def test_batches_that_cannot_be_mated_are_refused(trial, message):
    with pytest.raises(InputError, match=message):
        tiny_study(trial)
