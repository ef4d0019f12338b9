"""The addresses of a study's runs in MLflow, and the runs that failed."""

from collections import defaultdict

import pandas as pd

from analysis.results.columns import CANDIDATE
from analysis.results.study_summary import RunSummary, StudySummary


def run_links(study: StudySummary, results: pd.DataFrame) -> dict[str, list[tuple[str, str]]]:
    """By configuration, the name and address of each of its runs."""
    addresses = _addresses(study, results)
    links = defaultdict(list)
    runs = results.sort_values(["role", "seed"], kind="stable").drop_duplicates("trial")
    for run in runs[runs["trial"].isin(list(addresses))].itertuples():
        name = f"seed {run.seed:.0f}" if run.role in ("final", CANDIDATE) else f"{run.role} run"
        links[str(run.config)].append((name, addresses[run.trial]))
    return dict(links)


def failures(
    study: StudySummary, results: pd.DataFrame
) -> list[tuple[str, list[tuple[RunSummary, str | None]]]]:
    """Each error, commonest first, with the runs that it ended and their addresses."""
    addresses = _addresses(study, results)
    by_error = defaultdict(list)
    for run in study.runs:
        if run.error is not None:
            by_error[run.error].append((run, addresses.get(run.trial)))
    return sorted(by_error.items(), key=lambda item: -len(item[1]))


def _addresses(study: StudySummary, results: pd.DataFrame) -> dict[str, str]:
    start = study.run_url
    if start is None or not start.lower().startswith(("http://", "https://")):
        return {}
    runs = results.dropna(subset="run_id")
    return {
        trial: f"{start}{run}" for trial, run in zip(runs["trial"], runs["run_id"], strict=True)
    }
