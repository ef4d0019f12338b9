"""Writes a study's report, figures and tables from what its output holds. It loads no torch."""

from pathlib import Path

import pandas as pd

from analysis.errors import InputError, name_some
from analysis.io.tables import write_csv
from analysis.report.write import write_report
from analysis.results.study_summary import StudySummary
from analysis.verdicts.analyse import analyse
from analysis.verdicts.findings import Findings
from orchestrator.store.files import Files

# Lists the report's files, so that a later one removes those that it lacks, and no user's.
_MANIFEST = ".report"


def publish_report(
    summary: StudySummary, results: pd.DataFrame, files: Files, scratch: Path
) -> Findings:
    """Analyse the results, write the report into `scratch`, and copy all of that to the output."""
    write_csv(results, scratch / "results.csv")
    # Before the analysis, so that no fault in it can withhold the results.
    files.write("results.csv", (scratch / "results.csv").read_bytes())
    findings = analyse(summary, results, files.read)
    write_report(findings, scratch)
    copy_report(scratch, files)
    return findings


def copy_report(scratch: Path, files: Files, *, spare_others: bool = False) -> None:
    """With `spare_others`, as in a paper's folder, only an earlier report's files are replaced."""
    names = [path.relative_to(scratch).as_posix() for path in scratch.rglob("*") if path.is_file()]
    earlier = files.read(_MANIFEST).decode().splitlines() if files.exists(_MANIFEST) else []
    if spare_others and (theirs := sorted(filter(files.exists, set(names) - set(earlier)))):
        raise InputError(
            f"{files.describe()} already has {name_some(theirs, 3)}, which fairsweep did not "
            "write there. Move what is in the way, or choose another --out."
        )
    exported = {f"{d}/{n}" for d in ("figures", "tables") for n in files.sizes(d)}
    # First, so that the files of an interrupted copy are known as ours.
    files.write(_MANIFEST, "\n".join(sorted({*earlier, *names})).encode())
    for name in (set(earlier) - set(names)) & exported:
        files.delete(name)
    for name in names:
        files.write(name, (scratch / name).read_bytes())
    files.write(_MANIFEST, "\n".join(sorted(names)).encode())
