import pytest

DESCON = """
    trial: {pair_loss: descon}
    search:
      trials: 50
      space: {pair_loss.k: {low: 8, high: 10}, pair_loss.sampling: [all, hard]}
"""


@pytest.fixture
def range_of(load):
    return lambda key, text: load(f"search: {{space: {{{key}: {text}}}}}").cells[0].space[key]


def test_the_setting_decides_whether_a_range_is_whole(range_of):
    epochs = range_of("epochs", "{low: 1.0, high: 3.0}")
    assert epochs.integer and epochs.all_values == [1, 2, 3] and 1.5 not in epochs
    scale = range_of("head.scale", "{low: 16, high: 64}")
    assert not scale.integer and scale.all_values is None and 16.5 in scale


def test_steps_give_short_numbers_and_stay_in_range(range_of):
    margin = range_of("head.margin", "{low: 0.1, high: 0.45, step: 0.1}")
    assert margin.all_values == [0.1, 0.2, 0.3, 0.4]
    assert margin.tidy(0.45) == 0.4 and 0.3 in margin and 0.25 not in margin


def test_the_ends_of_a_range_are_not_rounded(range_of):
    rate = range_of("optimizer.lr", "{low: 0.001236, high: 0.12345, log: true}")
    assert rate.log and rate.extremes == (0.001236, 0.12345)
    assert rate.tidy(0.0456789) == 0.0457


def test_draw_asks_only_for_keys_that_exist(load):
    cell = load(DESCON).cells[0]
    assert cell.draw(lambda _, values: values.all_values[0]) == {"pair_loss.sampling": "all"}
    last = cell.draw(lambda _, values: values.all_values[-1])
    assert last == {"pair_loss.sampling": "hard", "pair_loss.k": 10}


def test_fit(load):
    cell = load(DESCON).cells[0]
    assert cell.fit({}) == {"pair_loss.sampling": "hard", "pair_loss.k": 10}
    assert cell.fit({"pair_loss.sampling": "all", "pair_loss.k": 99}) == {
        "pair_loss.sampling": "all"
    }
    assert cell.fit({"pair_loss.k": 99}) is None
    assert cell.fit({"pair_loss.sampling": "semi_hard"}) is None


def test_the_budget_is_no_more_than_the_distinct_points(load):
    cell = load(DESCON).cells[0]
    assert len({cell.recipe(point, 0).id for point in cell.all_points}) == cell.budget == 4
    assert load(DESCON, "search.trials=3").cells[0].budget == 3


def test_a_default_that_never_runs_is_not_checked(load):
    study = load("trial: {batch_size: 4096}\nsearch: {space: {batch_size: [16, 32]}}")
    assert study.cells[0].budget == 2


def test_values_between_the_ends_must_be_trainable(load, refusal):
    text = "resources: {workers: 2}\nsearch: {space: {batch_size: {low: 16, high: 64}}}"
    assert "line 2: cell 'study': batch_size 17 cannot be shared by 2" in refusal(text)
    assert load(text, "search.space.batch_size.step=16").cells[0].budget == 4
