"""How each model stands against its own baseline: what the front and the main table mark."""

import numpy as np
import pandas as pd

from analysis.results.study_summary import StudySummary
from analysis.verdicts.comparisons import against_baselines
from analysis.verdicts.contrast import column, contrast_of
from analysis.verdicts.final_runs import Finals
from analysis.verdicts.looks import verdict_alpha


def standings_table(study: StudySummary, finals: Finals, comparisons: pd.DataFrame) -> pd.DataFrame:
    """The comparisons with baselines, and for each objective the `margin` of its difference.

    A verdict can test a steadier quantity than the measure that a figure shows, such as the signed
    FPD. The margin is the half-width of the paired interval for the measure itself, at the
    verdict's level. One seed gives none, as it says nothing of the noise of training.
    """
    pairs = {
        (runs.dataset, runs.label, other.label): contrast_of(runs, other, finals, study.baselines)
        for runs, other in against_baselines(study, finals)
    }
    contrasts = [pairs.get((r.dataset, r.label, r.baseline)) for r in comparisons.itertuples()]
    margins = [
        contrast.difference(column(row.metric)).reach(verdict_alpha(row.comparisons, study.looks))
        if contrast and row.metric in study.objectives and row.seeds > 1
        else np.nan
        for contrast, row in zip(contrasts, comparisons.itertuples(), strict=True)
    ]
    is_kept = np.array([contrast is not None for contrast in contrasts], bool)
    return comparisons.assign(margin=np.array(margins, float))[is_kept]
