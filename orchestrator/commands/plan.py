"""`fairsweep plan`: checks a study, and says what running it would do."""

import json
import logging
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from analysis.errors import InputError, name_some
from analysis.fronts.front import SYNTHETIC_NOTE
from orchestrator.commands.data_summary import describe_data, describe_images, print_data
from orchestrator.console import console, format_bytes, format_hours, print_table
from orchestrator.planning.forecast import Forecast
from orchestrator.planning.plan import CellPlan, Plan
from orchestrator.planning.planner import Planner
from orchestrator.planning.retrain_reasons import Reasons
from orchestrator.store.files import Files
from orchestrator.store.lasting_output import with_lasting_output
from orchestrator.store.records import Records
from search_spaces.cells.baselines import differences
from search_spaces.study import Study, load_study
from trainers.data.imbalance import training_data

log = logging.getLogger("fairsweep")


def run(file: Path, overrides: Sequence[str], output: str | None, as_json: bool) -> None:
    study = with_lasting_output(load_study(file, overrides, output))
    try:
        records = Records(Files(study.output))
    except OSError as error:
        raise InputError(f"cannot read the output: {error}") from None
    summary = summarise(Planner(study, records).plan(), records)
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        _print(summary)


def summarise(plan: Plan, records: Records) -> dict[str, Any]:
    study, forecast, reasons = plan.study, Forecast(plan), Reasons(plan, records)
    disk, models = forecast.disk_left()
    return {
        "name": study.name,
        "output": records.files.describe(),
        "synthetic": study.data.synthetic,
        "data": describe_data(study.data),
        "cells": [
            _describe_cell(plan, entry) | {"trains_again": reasons.of(entry)}
            for entry in plan.cells.values()
        ],
        "skipped": dict(study.skipped),
        "stages": _describe_stages(plan),
        "references": list(study.references),
        "postprocess": {name: list(methods) for name, methods in study.data.postprocess.items()},
        "runs_left": plan.runs_left(),
        "epochs_left": forecast.epochs_left(),
        "hours_left": forecast.seconds_left() / 3600,
        "hours_assume": None if forecast.is_measured else forecast.assumed_hardware()[0],
        "bytes_stored": records.bytes(),
        "bytes_left": disk,
        "warnings": [*study.warnings, *_disk_warnings(study, records, disk, models)],
    }


def _disk_warnings(study: Study, records: Records, needed: int, models: int) -> Iterator[str]:
    if study.disk_limit is not None:
        needed = min(needed, max(models, study.disk_limit - records.bytes()))
        if models > study.disk_limit:
            yield f"The models alone take {format_bytes(models)}, which is over the disk_limit."
    if (folder := records.files.local_path) is not None:
        free = shutil.disk_usage(next(f for f in (folder, *folder.parents) if f.exists())).free
        if needed > free:
            yield f"Up to {format_bytes(needed)} are needed, and {format_bytes(free)} are free."


def _describe_cell(plan: Plan, entry: CellPlan) -> dict[str, Any]:
    cell = entry.cell
    baseline = plan.study.cell(cell.baseline) if cell.baseline else cell
    return {
        "name": cell.name,
        "baseline": cell.baseline,
        "settings": cell.settings({}),
        "train": describe_images(training_data(cell.data, cell.settings({})).train),
        "search": {key: str(distribution) for key, distribution in cell.space.items()},
        "search_trials": entry.budget,
        "seeds": list(plan.study.seeds),
        **plan.counts(entry),
        "differences": {
            key: {"baseline": theirs, "cell": ours}
            for key, (theirs, ours) in differences(cell, baseline).items()
        },
    }


def _describe_stages(plan: Plan) -> list[dict[str, Any]]:
    stages: dict[str, dict[str, Any]] = {}
    for stage in plan.stages():
        recipe = stage.recipe
        entry = {"trial": recipe.id, "seed": recipe.seed, "epochs": recipe.settings["epochs"]}
        shared = stages.setdefault(recipe.id, entry | {"status": stage.status, "cells": []})
        shared["cells"].append(stage.cell)
    return list(stages.values())


def _sharers(stage: dict[str, Any], summary: dict[str, Any]) -> str:
    everyone = len(stage["cells"]) == len(summary["cells"]) > 1
    return f"all {len(stage['cells'])} cells" if everyone else name_some(stage["cells"])


def _changes(differences: dict[str, dict[str, str]]) -> list[list[str]]:
    """A row for each key. Settings that come with another component go on that one's row."""
    rows: dict[str, list[str]] = {}
    for key, values in differences.items():
        owner, _, setting = key.partition(".")
        if owner in rows and values["baseline"] == "none":
            rows[owner][2] += f"; {setting} {values['cell']}"
        else:
            rows[key] = [key, values["baseline"], values["cell"]]
    return list(rows.values())


def _print(summary: dict[str, Any]) -> None:
    console.print(f"{summary['name']}, with output in {summary['output']}\n")
    print_data(summary)
    console.print()
    counts = ("search_trials", "seeds", "finished", "stopped", "failed", "left")
    print_table(
        ["Cell", "Search trials", "Seeds", "Finished", "Stopped", "Failed", "Left"],
        [
            [
                cell["name"],
                *(str(len(cell[key]) if key == "seeds" else cell[key]) for key in counts),
            ]
            for cell in summary["cells"]
        ],
    )
    if summary["stages"]:
        console.print("\nEach pre-training stage runs once, for all the trials that start from it:")
        print_table(
            ["Stage", "Shared by", "Status", "Seed", "Epochs"],
            [
                [s["trial"], _sharers(s, summary), s["status"], str(s["seed"]), str(s["epochs"])]
                for s in summary["stages"]
            ],
            text_columns=3,
        )
    for cell in summary["cells"]:
        if cell["baseline"] not in (None, cell["name"]):
            console.print(f"\n{cell['name']} differs from its baseline in:")
            changes = _changes(cell["differences"])
            print_table(["", cell["baseline"], cell["name"]], changes or [["nothing"]], 3)
        elif cell["search"]:
            console.print(f"\n{cell['name']} searches:")
            print_table(["", ""], [list(item) for item in cell["search"].items()], 2)
    console.print()
    if summary["references"]:
        console.print(f"References, scored on the test sets: {', '.join(summary['references'])}.")
    for name, methods in summary["postprocess"].items():
        if methods:
            console.print(f"{name} is also scored with {', '.join(methods)}.")
    for cell in summary["cells"]:
        if cell["trains_again"]:
            console.print(f"{cell['name']} trains again: {'; '.join(cell['trains_again'])}.")
    if summary["runs_left"]:
        assumed = summary["hours_assume"]
        basis = f"a rough guess for {assumed}" if assumed else "from the epochs so far"
        console.print(
            f"Left: up to {summary['runs_left']:,} run(s), {summary['epochs_left']:,} epoch(s) and "
            f"{format_bytes(summary['bytes_left'])} of disk.\nThat is about "
            f"{format_hours(summary['hours_left'])} one run at a time ({basis})."
        )
    else:
        console.print("Nothing is left to train or score.")
    if summary["synthetic"]:
        console.print(SYNTHETIC_NOTE)
    for warning in summary["warnings"]:
        log.warning(warning)
