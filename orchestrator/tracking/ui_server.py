"""MLflow's own server on an output folder, with a few additions to its page."""

import json
import logging
import os
import socket
import warnings
from collections.abc import Callable
from pathlib import Path

from analysis.results.mlflow_runs import open_client
from orchestrator.tracking.database import ARTIFACTS, DATABASE, database_uri
from orchestrator.tracking.view_links import KEY_PREFIX

# MLflow's page opens a saved view, and adds the view's filter and order to the address. But it
# ignores the view in an address that has those, so a reload or the back button would lose every
# column and chart. This takes them out again before the page reads the address.
_SCRIPT = """<script>
(({home, prefix}) => {
  const added = ["searchFilter", "orderByKey", "orderByAsc", "startTime", "lifecycleFilter",
                 "modelVersionFilter", "datasetsFilter"];
  const keepView = () => {
    const [path, search] = location.hash.split("?"), query = new URLSearchParams(search);
    // A preview is the link to one group's runs, whose filter must stay.
    if (!query.get("viewStateShareKey")?.startsWith(prefix) || query.has("isPreview")) return;
    added.forEach(name => query.delete(name));
    // The menu of views drops this, and MLflow then shows its pages for language models.
    query.set("workflowType", "machine_learning");
    history.replaceState(history.state, "", `${path}?${query}`);
  };
  if (!location.hash) history.replaceState(null, "", home);
  keepView();
  addEventListener("popstate", keepView);
  // Or MLflow's chat assistant opens itself over a third of the table.
  localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");
})(SETTINGS);
</script>"""
# A method's own row shows the extreme of each setting, with no label. That reads as its best K and
# lambda, and may be values that no run has together. Only such a row has spans within its metrics.
_STYLE = """<style>
.ag-row[row-id^="tag.method."]:has([col-id^="metrics."] span span) [col-id^="params."] {
  color: transparent;
}
</style>"""


def load_server(folder: Path, home: str) -> Callable[[socket.socket], None]:
    """A function that serves on a socket until it is interrupted. The bare address opens `home`."""
    uri = database_uri(folder / DATABASE)
    # Both start processes and pages that only language-model projects use.
    os.environ.update(MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false", MLFLOW_ENABLE_AI_GATEWAY="false")
    # This turns telemetry off before MLflow is imported, and fails if it cannot read the database.
    open_client(uri)
    warnings.filterwarnings("ignore", "starlette.middleware.wsgi is deprecated")
    import flask
    import uvicorn
    from mlflow.server import app as pages
    from mlflow.server import constants
    from mlflow.server.fastapi_app import app

    os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = uri
    os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = (folder / ARTIFACTS).as_uri()
    settings = json.dumps({"home": home, "prefix": KEY_PREFIX})
    page = Path(str(pages.static_folder), "index.html").read_text()
    page = page.replace("<head>", "<head>" + _STYLE + _SCRIPT.replace("SETTINGS", settings), 1)
    pages.before_request(lambda: page if flask.request.path == "/" else None)
    # The page shows a request that failed. Its traceback would only bury the links.
    logging.getLogger("mlflow").setLevel(logging.CRITICAL)
    config = uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=5)
    return lambda listener: uvicorn.Server(config).run([listener])
