"""`compare`, adaptive `seeds` and a list of FMRs."""

import pytest

from analysis.results.claims import Claim

STUDY = """
data:
  train: {format: synthetic, identities: 90}
  validation: 0.4
  test:
    plain: {format: synthetic, identities: 20, group_by: none}
    grouped: {format: synthetic, identities: 20}
fmr: 0.1
variants: {Base: {}, Theirs: {pair_loss: descon}, Mine: {pair_loss: triplet}}
baseline: Base
"""


def claim(cell, against, metric="fpd", dataset="grouped", **more):
    return Claim(cell=cell, against=against, metric=metric, dataset=dataset, **more)


def test_by_default_each_cell_meets_its_baseline_on_the_first_set_that_gives_the_measure(load):
    assert load(STUDY).claims == [claim("Theirs", "Base"), claim("Mine", "Base")]
    assert load(STUDY, "select=tmr").claims[0] == claim("Theirs", "Base", "tmr", "plain")


def test_an_entry_names_several_baselines_a_groups_rate_or_post_processing(load):
    entries = "{method: Mine, against: [Base, Theirs]}, {method: Mine, metric: FNMR/a}"
    entries += ", {method: Mine + dam_like}, {method: Base + dam_like}"
    assert load(STUDY, f"compare=[{entries}]", "postprocess=dam_like").claims == [
        claim("Mine", "Base"),
        claim("Mine", "Theirs"),
        claim("Mine", "Base", "fnmr/A"),
        claim("Mine", "Base", postprocess="dam_like", against_postprocess="dam_like"),
        claim("Base", "Base", postprocess="dam_like"),
    ]


def test_a_variants_cells_each_meet_their_own_match(load):
    study = load(STUDY, "ablate.epochs=[1, 2]", "compare={method: Mine, against: Theirs}")
    assert study.claims == [claim(f"Mine, epochs={n}", f"Theirs, epochs={n}") for n in (1, 2)]


def test_further_fmrs_report_each_test_set_again_and_change_no_id(load):
    one, two = load(STUDY), load(STUDY, "fmr=[0.1, 1e-2]")
    assert list(two.data.evaluation)[3:] == ["plain at 1e-2", "grouped at 1e-2"]
    assert two.data.evaluation["grouped at 1e-2"].fmr == 1e-2 and two.claims == one.claims
    assert one.data.scorings.items() <= two.data.scorings.items()


def test_adaptive_seeds_are_looked_at_four_times_at_most(load):
    study = load(STUDY, "seeds={start: 3, max: 10}")
    assert (study.first_seeds, study.looks, len(study.seeds)) == ([0, 1, 2], [*range(3, 11)], 10)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["compare=[{method: Mnie}]"], "no cell or variant 'Mnie'. Did you mean 'Mine'?"),
        (["compare=[{method: Mine, agianst: Base}]"], "Did you mean 'against'?"),
        (["compare=[{method: Mine, dataset: plain}]"], "fpd needs groups, and plain has none"),
        (["compare=[{method: Mine, dataset: gruped}]"], "Did you mean 'grouped'?"),
        (["compare=[{method: Mine, metric: fnmr/Z}]"], "not a metric or a group's rate"),
        (["compare=[{method: Base}]"], "compared with itself"),
        (["compare=[{method: Mine}, {method: Mine, against: Base}]"], "listed twice"),
        (["compare=[{method: Mine}]", "baseline=none"], "needs `against`"),
        (["seeds={start: 5, max: 3}"], "must not be below start"),
        (["seeds={start: 1, max: 3}"], "seeds.start"),
        (["seeds={max: 5}", "baseline=none"], "a `baseline` or `compare`"),
        (["seeds={max: 5}", "data.validation=none"], "validation decides when seeds stop"),
        (["fmr=[0.1, 0.01]", "data.test=none"], "`data.test` has none"),
    ],
)
def test_what_cannot_be_judged_is_refused(refusal, overrides, message):
    assert message in refusal(STUDY, *overrides)
