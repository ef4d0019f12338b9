"""Layers, cells and baselines."""

import pytest

from search_spaces.cells.baselines import differences


def column(study, key):
    return {cell.name: cell.settings({}).get(key) for cell in study.cells}


def test_layers_apply_in_order(load):
    study = load("""
        trial: {epochs: 2, image_size: 32, batch_size: 16, optimizer.lr: 0.5}
        variants: {A: {epochs: 3}}
        ablate: {image_size: [48]}
        search: {space: {batch_size: [24, 32]}}
    """)
    settings = study.cells[0].settings({"batch_size": 24})
    keys = ("optimizer.lr", "epochs", "image_size", "batch_size")
    assert [settings[key] for key in keys] == [0.5, 3, 48, 24]


def test_a_variants_own_keys_are_neither_ablated_nor_searched(load):
    study = load("""
        variants:
          Hard: {pair_loss: {name: descon, sampling: hard}, epochs: 5}
          Free: {pair_loss: descon}
          Tuned: {search: {space: {epochs: [3, 4]}}}
        ablate: {epochs: [1, 2]}
        search: {space: {pair_loss.sampling: [all, hard]}}
    """)
    assert {cell.name: list(cell.space) for cell in study.cells} == {
        "Hard": [],
        "Free, epochs=1": ["pair_loss.sampling"],
        "Free, epochs=2": ["pair_loss.sampling"],
        "Tuned": ["epochs"],
    }
    assert column(study, "epochs")["Hard"] == 5


def test_keys_drop_out_where_they_do_not_exist(load):
    study = load("""
        ablate: {pair_loss: [none, descon], pair_loss.sampling: [all, hard], pair_loss.k: [2, 5]}
    """)
    assert column(study, "pair_loss.k") == {
        "pair_loss=none": None,
        "descon, sampling=all": None,
        "descon, sampling=hard, k=2": 2,
        "descon, sampling=hard, k=5": 5,
    }


def test_a_new_name_resets_settings_but_not_the_scale(load):
    study = load("""
        trial: {head: {name: arcface, scale: 16, margin: 0.2}, optimizer: {lr: 0.3}}
        variants: {Same: {head: ArcFace}, Other: {head: cosface, optimizer.name: adamw}}
    """)
    assert column(study, "head.margin") == {"Same": 0.2, "Other": 0.4}
    assert column(study, "head.scale") == {"Same": 16, "Other": 16}
    assert column(study, "optimizer.lr") == {"Same": 0.3, "Other": 1e-3}


def test_every_spelling_of_off_is_one_cell(load):
    study = load("ablate: {pair_loss: [off, none, null, triplet]}\nbaseline: {pair_loss: none}")
    assert {cell.name: cell.baseline for cell in study.cells} == {
        "pair_loss=none": "pair_loss=none",
        "triplet": "pair_loss=none",
    }


@pytest.mark.parametrize("axes", ["{H, M}", "{M, H}"])
def test_the_narrower_key_wins_in_any_order(load, axes):
    axes = axes.replace("H", "head: [{name: cosface, margin: 0.1}]")
    study = load("ablate: " + axes.replace("M", "head.margin: [0.2, 0.3]"))
    assert list(column(study, "head.margin").values()) == [0.2, 0.3]


def test_an_option_may_be_a_mapping_without_a_name(load):
    study = load("ablate: {optimizer: [{lr: 0.2}, {lr: 0.3, momentum: 0}]}")
    assert list(column(study, "optimizer.lr").values()) == [0.2, 0.3]


def test_a_variant_has_its_own_search_and_baseline(load):
    study = load("""
        variants:
          A: {search: off}
          B: {search: {trials: 3, space: {head.margin: {low: 0.1, high: 0.5}}}}
          C: {baseline: B, search.trials: 2, search.space.epochs: [1, 2]}
          D: {baseline: none}
        search: {trials: 7, space: {optimizer.lr: {low: 0.01, high: 0.1}}}
        baseline: A
    """)
    assert [(cell.budget, sorted(cell.space), cell.baseline) for cell in study.cells] == [
        (0, [], "A"),
        (3, ["head.margin", "optimizer.lr"], "A"),
        (2, ["epochs", "optimizer.lr"], "B"),
        (7, ["optimizer.lr"], None),
    ]


def test_baselines_match_on_the_other_factors(load):
    study = load("""
        variants: {Arc: {}, Cos: {head: cosface}, Long: {epochs: 2}}
        ablate: {epochs: [1, 2]}
        baseline: Arc
    """)
    assert study.cell("Cos, epochs=1").baseline == "Arc, epochs=1"
    assert study.cell("Cos, epochs=2").baseline == "Arc, epochs=2"
    assert study.cell("Long").baseline == "Arc, epochs=2"
    assert differences(study.cell("Cos, epochs=2"), study.cell("Arc, epochs=2")) == {
        "head": ("arcface", "cosface"),
        "head.margin": ("0.5", "0.4"),
    }


def test_differences_include_the_search(load):
    first, second = load("variants: {A: {}, B: {search: {space: {epochs: [1, 2]}}}}").cells
    assert differences(second, first) == {
        "epochs": ("30", "searched: 1 | 2"),
        "search trials": ("0", "2"),
    }


def test_a_factor_that_exists_only_for_searched_values(load):
    text = """
        trial: {pair_loss: {name: descon, sampling: all}}
        variants: {A: {}, B: {pair_loss: none}}
        ablate: {pair_loss.k: [2, 5]}
        search: {space: {pair_loss.sampling: [all, hard]}}
        baseline: A
    """
    assert [cell.baseline for cell in load(text).cells] == ["A, k=2", "A, k=5", "A, k=2"]
    assert [cell.name for cell in load(text, "search.trials=0").cells] == ["A", "B"]


def test_a_cell_whose_matching_baseline_is_skipped_is_warned_of(load):
    study = load("""
        variants: {D: {pair_loss: descon}, P: {}}
        ablate: {head: [arcface, centerface]}
        baseline: D
    """)
    (warning,) = (text for text in study.warnings if "compared with" in text)
    assert "'P, centerface' is compared with 'D, arcface'" in warning
