"""The findings of a stored study, for the commands that draw them again. It loads no torch."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
from pydantic import ValidationError

from analysis.errors import InputError
from analysis.results.cell_names import Chosen, chosen_cells, new_names, renamed
from analysis.results.study_summary import StudySummary
from analysis.verdicts.analyse import analyse
from analysis.verdicts.findings import Findings
from orchestrator.store.files import SUMMARY, DamagedRecordError, Files, stored_results


def stored_summary(files: Files) -> StudySummary:
    try:
        return StudySummary.model_validate(files.read_record(SUMMARY))
    except (OSError, DamagedRecordError, ValidationError):
        raise InputError(
            f"{files.describe(SUMMARY)} is missing or damaged. Run the sweep again, which "
            "writes it and trains nothing twice."
        ) from None


def stored_findings(
    output: str, cells: Sequence[str] = (), rename: Sequence[str] = (), measures: Sequence[str] = ()
) -> tuple[Findings, Chosen | None, dict[str, str]]:
    """All of the study is analysed, so choosing or renaming its cells changes no interval.

    Returns the findings, the chosen cells and the new names. Any of `measures` that is no objective
    is judged as a further one, which leaves the objectives' own verdicts as they are.
    """
    files, results = Files(output), stored_results(output)
    summary = stored_summary(files)
    names = new_names(summary, results, rename)
    chosen = [
        (names.get(cell, cell), postprocess and names.get(postprocess, postprocess))
        for cell, postprocess in chosen_cells(summary, results, cells, names)
    ]
    summary, results = renamed(summary, results, names)
    findings = analyse(summary, results, files.read)
    if further := [name for name in measures if name not in summary.objectives]:
        wider = summary.model_copy(update={"objectives": [*summary.objectives, *further]})
        added, own = analyse(wider, results, files.read).standings, findings.standings
        parts = own[~own["metric"].isin(further)], added[added["metric"].isin(further)]
        findings = replace(findings, standings=pd.concat(parts, ignore_index=True))
    return findings, chosen or None, names
