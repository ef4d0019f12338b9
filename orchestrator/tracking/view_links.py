"""The names and addresses of a study's saved views. `fairsweep ui` needs no more of them."""

from dataclasses import dataclass

from analysis.results.columns import RAW
from analysis.results.mlflow_runs import short_hash

VIEW_TAG_PREFIX = "mlflow.sharedViewState."
# The key of each of our views starts with this, and no view that a user saves does.
KEY_PREFIX = "fairsweep"


@dataclass(frozen=True)
class View:
    """A saved view in MLflow's UI."""

    key: str
    title: str
    # Whether its link opens the charts, rather than the table.
    charts: bool

    def page(self, experiment_id: int) -> str:
        """Its address on a server, from the `#` on."""
        query = f"workflowType=machine_learning&viewStateShareKey={self.key}"
        mode = "&compareRunsMode=CHART" if self.charts else ""
        return f"#/experiments/{experiment_id}/runs?{query}{mode}"


FRONT = View(KEY_PREFIX, "Front and best settings", charts=False)
SEARCH = View(f"{KEY_PREFIX}-search", "Search trials", charts=True)
TRAINING = View(f"{KEY_PREFIX}-training", "Training curves", charts=True)


def front_view(postprocess: str) -> View:
    """Only like is compared with like, so each post-processing has a view of its own."""
    key, title = f"{KEY_PREFIX}-{short_hash(postprocess)}", f"Front with {postprocess}"
    return FRONT if postprocess == RAW else View(key, title, charts=False)
