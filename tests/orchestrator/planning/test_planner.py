"""What is trained, in what order, and what never is. Scores come from formulas here."""

import math

import pytest

from orchestrator.store.failure import Failure
from tests.orchestrator.support import by_formula, new_planner, run_planner, small_study

VARIANTS = {"ArcFace": {}, "DeSCon": {"pair_loss": "descon"}}
SEARCH = {"trials": 6, "space": {"pair_loss.weight": {"low": 0.1, "high": 4, "log": True}}}


def trade_off(settings, dataset, seed, epoch):
    """A higher weight is fairer and less accurate on validation, and the reverse on test."""
    weight = settings.get("pair_loss.weight", 0) * (1 if dataset == "validation" else -0.1)
    return {"tmr": 0.8 - 0.064 * weight, "fpd": 0.5 - 0.1 * weight}


WORK = by_formula(trade_off)


def study_in(folder, *overrides, **keys):
    keys = {"variants": VARIANTS, "search": SEARCH, "seeds": [0, 1], "baseline": "ArcFace"} | keys
    return small_study(folder, *overrides, **keys)


def weights(entry):
    return [trial.values["pair_loss.weight"] for trial in entry.search]


def test_the_fairest_configuration_above_the_floor_gets_the_final_seeds(tmp_path):
    plan, jobs = run_planner(study_in(tmp_path, "search.trials=10"), WORK)
    descon = plan.cells["DeSCon"]
    # 0.8 - 0.064 w stays above 0.9 x 0.8 up to w = 1.25.
    assert max(weights(descon)) > 1.25
    assert descon.selected == {"pair_loss.weight": max(w for w in weights(descon) if w <= 1.25)}
    assert [trial.recipe.seed for trial in descon.finals] == [0, 1]
    assert {trial.recipe.seed for trial in descon.search}.isdisjoint([0, 1])
    assert not plan.cells["ArcFace"].search
    # The baseline trains on the search's seed too, for the search trials' floor.
    assert len(jobs) == len({job.recipe.id for job in jobs}) == 3 + 10 + 2


def test_a_search_starts_from_the_cells_own_settings(tmp_path):
    plan, _ = run_planner(study_in(tmp_path, "pair_loss.weight=0.37"), WORK)
    assert weights(plan.cells["DeSCon"])[0] == 0.37
    wider = study_in(
        tmp_path, "pair_loss.weight=0.37", "search.space.pair_loss.k=[2, 3]", "output=b"
    )
    first = run_planner(wider, WORK)[0].cells["DeSCon"].search[0].values
    assert first["pair_loss.weight"] == 0.37 and first["pair_loss.k"] in (2, 3)


def test_test_sets_steer_nothing(tmp_path):
    def other_test_scores(settings, dataset, seed, epoch):
        honest = trade_off(settings, dataset, seed, epoch)
        return honest if dataset == "validation" else {"tmr": 0.01, "fpd": honest["tmr"]}

    runs = [
        run_planner(study_in(tmp_path, f"output={index}", "search.trials=9"), work)[1]
        for index, work in enumerate([WORK, by_formula(other_test_scores)])
    ]
    assert [job.recipe.id for job in runs[0]] == [job.recipe.id for job in runs[1]]


def test_a_cell_wholly_below_the_floor_runs_its_most_accurate_configuration(tmp_path):
    study = study_in(tmp_path, "search.space.pair_loss.weight={low: 2, high: 4}")
    descon = run_planner(study, WORK)[0].cells["DeSCon"]
    assert descon.selected == {"pair_loss.weight": min(weights(descon))}


def test_an_interrupted_study_goes_on_to_the_same_trials_and_repeats_none(tmp_path):
    calm = run_planner(study_in(tmp_path, "output=calm"), WORK)[1]
    study = study_in(tmp_path)
    jobs = [job for limit in (2, 3, None) for job in run_planner(study, WORK, limit)[1]]
    assert [job.recipe.id for job in jobs] == [job.recipe.id for job in calm]
    assert run_planner(study, WORK)[1] == []


@pytest.mark.parametrize(
    ("override", "trained"),
    [
        ("seeds=[0, 1, 2]", 2),
        ("variants.Cos={head: cosface}", 2),
        ("name=other", 0),
        ("variants={Base: {}, Renamed: {pair_loss: descon}}", 0),
        ("ablate.backbone=[tiny]", 0),
        ("resources.cpus=2", 0),
    ],
)
def test_an_edit_runs_only_the_new_work(tmp_path, override, trained):
    run_planner(study_in(tmp_path, "output=out"), WORK)
    baseline = "baseline=Base" if "Base" in override else "baseline=ArcFace"
    edited = study_in(tmp_path, "output=out", override, baseline)
    assert new_planner(edited).plan().runs_left() == trained
    assert len(run_planner(edited, WORK)[1]) == trained


def test_a_narrower_space_keeps_the_trials_that_still_fit(tmp_path):
    before = weights(run_planner(study_in(tmp_path), WORK)[0].cells["DeSCon"])
    narrow = study_in(tmp_path, "search.space.pair_loss.weight.high=1")
    after = weights(run_planner(narrow, WORK)[0].cells["DeSCon"])
    kept = [weight for weight in before if weight <= 1]
    assert 0 < len(kept) < 6
    assert after[: len(kept)] == kept and len(after) == 6 and max(after) <= 1


def test_a_new_searched_key_keeps_the_trials_that_ran_at_its_default(tmp_path):
    before = weights(run_planner(study_in(tmp_path), WORK)[0].cells["DeSCon"])
    wider = study_in(tmp_path, "search.space.pair_loss.k=[5, 10]", "search.trials=8")
    descon = new_planner(wider).plan().cells["DeSCon"]
    assert weights(descon) == before and descon.unproposed == 2


def test_a_small_space_is_searched_whole_and_only_once(tmp_path):
    space = {"pair_loss.sampling": ["all", "hard"], "pair_loss.k": [2, 5, 9]}
    study = study_in(tmp_path, search={"trials": 30, "space": space})
    search = run_planner(study, WORK)[0].cells["DeSCon"].search
    found = {(t.values["pair_loss.sampling"], t.values.get("pair_loss.k")) for t in search}
    assert len(search) == 4 and found == {("all", None), ("hard", 2), ("hard", 5), ("hard", 9)}
    assert run_planner(study, WORK)[1] == []


def test_choices_may_be_lists_and_mappings(tmp_path):
    space = {"augment": [[], ["flip", "blur"]], "head": ["cosface", {"name": "adaface"}]}
    study = small_study(tmp_path, search={"trials": 4, "space": space})
    assert len(run_planner(study, WORK)[1]) == 5
    assert run_planner(study, WORK)[1] == []


def test_cells_with_equal_recipes_share_their_runs(tmp_path):
    variants = VARIANTS | {"Same": {"head": "arcface"}, "Also": {"pair_loss": "descon"}}
    plan, jobs = run_planner(study_in(tmp_path, variants=variants), WORK)
    assert len(jobs) == 3 + 6 + 2
    assert all(trial.status == "finished" for trial in plan.trials())


def test_the_sampler_learns_to_avoid_what_diverges(tmp_path):
    def half_diverges(settings, dataset, seed, epoch):
        if settings["optimizer.lr"] > 0.1:
            return Failure("diverged", "the loss became nan")
        return {"tmr": 0.8 - 0.01 * math.log(settings["optimizer.lr"] / 3e-3) ** 2, "fpd": 0.3}

    space = {"optimizer.lr": {"low": 1e-4, "high": 100, "log": True}}
    study = small_study(tmp_path, search={"trials": 40, "space": space})
    plan, _ = run_planner(study, by_formula(half_diverges))
    failed = [trial.status == "failed" for trial in plan.cells["small"].search]
    # Random proposals would diverge half of the time.
    assert any(failed[:10]) and sum(failed[20:]) <= 5
    assert plan.cells["small"].finals[0].status == "finished"
    assert run_planner(study, by_formula(half_diverges))[1] == []


@pytest.mark.parametrize(
    ("cause", "attempts", "later"),
    [
        ("diverged", 1, 0),
        ("out_of_memory", 1, 0),
        ("error", 1, 0),
        ("storage", 1, 1),
        ("lost", 5, 5),
        ("stalled", 5, 5),
        ("machine", 5, 5),
    ],
)
def test_only_what_may_be_the_machines_fault_is_retried_and_not_for_ever(
    tmp_path, cause, attempts, later
):
    study, failing = small_study(tmp_path), by_formula(lambda *_: Failure(cause, "broken"))
    plan, jobs = run_planner(study, failing)
    assert len(jobs) == attempts and next(plan.trials()).failure.cause == cause
    assert len(run_planner(study, failing)[1]) == later
    assert new_planner(study, retry_failed=True).plan().runs_left() == 1
    assert new_planner(small_study(tmp_path, "resources.workers=2")).plan().runs_left() == 1


def test_variants_that_search_other_ranges_have_searches_of_their_own(tmp_path):
    variants = {
        name: {"search": {"space": {"optimizer.lr": {"low": low, "high": 0.1, "log": True}}}}
        for name, low in (("Narrow", 0.05), ("Wide", 1e-4))
    }
    plan, _ = run_planner(small_study(tmp_path, variants=variants, search={"trials": 6}), WORK)
    assert min(trial.values["optimizer.lr"] for trial in plan.cells["Wide"].search) < 0.05


def test_the_random_sampler_ignores_results(tmp_path):
    reverse = by_formula(lambda settings, *_: trade_off(settings, "test", 0, 0))
    found = [
        weights(
            run_planner(
                study_in(tmp_path, f"output={i}", "search.sampler=random", "search.trials=9"), work
            )[0].cells["DeSCon"]
        )
        for i, work in enumerate([WORK, reverse])
    ]
    assert found[0] == found[1]


def test_a_test_set_that_cannot_be_scored_changes_no_pick_and_can_be_replaced(tmp_path):
    picked = run_planner(study_in(tmp_path), WORK)[0].cells["DeSCon"].selected
    bad, good = (
        study_in(tmp_path, f"data.test.new={{format: synthetic, seed: {n}}}") for n in (1, 2)
    )
    plan, jobs = run_planner(bad, lambda job, study: Failure("error", "cannot score"))
    assert plan.cells["DeSCon"].selected == picked and {job.evaluations for job in jobs} == {
        ("new",)
    }
    assert run_planner(bad, WORK)[1] == []
    assert {trial.status for trial in run_planner(good, WORK)[0].trials()} == {"finished"}


def test_a_failed_baseline_leaves_the_best_cell_to_set_the_floor(tmp_path):
    def score(settings, *rest):
        return trade_off(settings, *rest) if settings["pair_loss"] else Failure("diverged", "nan")

    study = study_in(tmp_path)
    plan, _ = run_planner(study, by_formula(score))
    best = 0.8 - 0.064 * min(weights(plan.cells["DeSCon"]))
    assert plan.floor_trial(study.cell("DeSCon")).value("tmr") == best
    assert len(plan.cells["DeSCon"].finals) == 2


def test_a_worker_whose_files_never_arrive_is_not_started_for_ever(tmp_path):
    plan, jobs = run_planner(small_study(tmp_path), lambda job, study: None)
    assert len(jobs) == 1 and "did not reach" in next(plan.trials()).failure.message
