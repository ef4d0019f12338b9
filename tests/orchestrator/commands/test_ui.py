"""`fairsweep ui`: MLflow's real server, and its views in a real browser."""

import json
import shutil
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from analysis.errors import InputError
from orchestrator.commands import ui
from orchestrator.ports import free_port
from testbed.processes import end_tree
from tests.orchestrator.support import run_tracked
from tests.orchestrator.tracking.support import SIMULATED, k_and_lambda

pytestmark = pytest.mark.slow

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# For each row of the table, the text of each cell that lies wholly within the window.
ROWS = """() => {
  const rows = [];
  for (const cell of document.querySelectorAll('.ag-row .ag-cell')) {
    const row = (rows[cell.closest('.ag-row').getAttribute('row-index')] ??= {});
    if (cell.getBoundingClientRect().right <= innerWidth)
      row[cell.getAttribute('col-id')] =
        (cell.querySelector('a[href*="/runs/"], span[title]') ?? cell).innerText.trim();
  }
  return rows;
}"""
# For each chart that is drawn, its x axis and its points.
CHARTS = """() => [...document.querySelectorAll('.js-plotly-plot')].map(plot => ({
  x: plot.querySelector('.xtitle')?.textContent,
  y: plot.querySelector('.ytitle')?.textContent,
  axis: plot._fullLayout?.xaxis?.type,
  traces: plot.data,
}))"""


@contextmanager
def serving(output):
    """The command's process, and the links that it printed by their titles."""
    command = [sys.executable, "-m", "fairsweep", "ui", output, "--port", str(free_port())]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    try:
        links = {}
        for line in process.stdout:
            if line.startswith("Press"):
                break
            if line.startswith("Open"):
                _, link, title = line.split(maxsplit=2)
                links[title.strip("()\n")] = link
        yield process, links
    finally:
        end_tree(process)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    return run_tracked(k_and_lambda(tmp_path_factory.mktemp("ui")), SIMULATED)


@pytest.fixture(scope="module")
def links(swept):
    with serving(swept.files.local_path) as (_, links):
        yield links


@pytest.fixture
def page(links):
    """A laptop's window, in a browser that has never seen MLflow."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("install chromium to test MLflow's views in a browser")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(120_000)
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        yield page
        browser.close()
    assert all(url.startswith(("http://127.0.0.1:", "blob:", "data:")) for url in requests)


def table(page, column):
    """The visible rows by their names, once a column has loaded."""
    page.locator(f'.ag-row .ag-cell[col-id="{column}"]').first.wait_for()
    rows = {row["attributes.`Run Name`"]: row for row in page.evaluate(ROWS)}
    return {name.removesuffix(" (synthetic)"): row for name, row in rows.items()}


def chart(page, x, y):
    found = f"({CHARTS})().find(chart => chart.x == '{x}' && chart.y == '{y}')"
    return page.wait_for_function(found).json_value()


def test_the_first_screen_has_the_front_and_the_best_k_and_lambda_and_keeps_them(page, links):
    def assert_answers():
        rows = table(page, "params.`pair_loss.k`")
        assert list(rows) == [
            *("Group: Base", "★ Base, mean", "Group: Mine", "★ Mine, mean"),
            *("Group: Poor", "Poor, mean"),
        ]
        best = rows["★ Mine, mean"]
        assert (best["params.`pair_loss.k`"], best["params.`pair_loss.weight`"]) == ("8", "0.75")
        assert (best["tags.`on_front`"], rows["Poor, mean"]["tags.`on_front`"]) == ("true", "false")
        fpd = "metrics.`mean/val/fpd_2e-2`"
        assert float(best[fpd]) < float(rows["★ Base, mean"][fpd])

    page.goto(links["Front and best settings"])
    assert_answers()
    page.reload()
    assert_answers()
    page.get_by_role("link", name="★ Mine, mean").click()
    page.get_by_role("tab", name="Artifacts").wait_for()
    page.go_back()
    assert_answers()
    page.goto("about:blank")
    page.goto(links["Front and best settings"].partition("#")[0])
    assert_answers()


def test_the_front_is_drawn_from_the_reports_points(page, links, swept):
    page.goto(links["Front and best settings"] + "&compareRunsMode=CHART")
    (trace,) = chart(page, "mean/val/fpd_2e-2", "mean/val/tmr_2e-2")["traces"]
    points = swept.fronts[0].points
    assert sorted(trace["x"]) == pytest.approx(sorted(points["fpd"]), 1e-3)
    assert sorted(trace["y"]) == pytest.approx(sorted(points["tmr"]), 1e-3)
    assert len(set(trace["marker"]["color"])) == 3


def test_search_trials_are_drawn_against_k_and_lambda_with_the_pick_in_full_colour(page, links):
    page.goto(links["Search trials"])
    for _ in ("as it opens", "after a reload"):
        for setting, picked in (("pair_loss.k", "8"), ("pair_loss.weight", "0.75")):
            drawn = chart(page, setting, "val/fpd_2e-2")
            (trace,) = drawn["traces"]
            colours = trace["marker"]["color"]
            assert drawn["axis"] == "linear" and len(trace["x"]) == 4
            assert [
                x for x, c in zip(trace["x"], colours, strict=True) if colours.count(c) == 1
            ] == [picked]
        page.reload()


def test_the_menu_leads_to_runs_that_are_grouped_by_role_and_carry_their_recipe(page, links):
    page.goto(links["Front and best settings"])
    page.get_by_text("Front and best settings").click()
    page.get_by_text("Training curves").click()
    page.get_by_role("link", name="Mine seed 0").wait_for()
    page.reload()
    page.set_viewport_size({"width": 1440, "height": 1400})
    page.get_by_text("Group: pretrain").wait_for()
    groups = {name for name in table(page, "tags.`status`") if name.startswith("Group")}
    assert {"Group: final: Mine", "Group: search: Mine", "Group: pretrain"} <= groups
    page.get_by_role("link", name="Mine seed 0").click()
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("recipe.json").first.click()
    expect(page.get_by_text('"pair_loss.k"')).to_be_visible(timeout=120_000)


def test_the_server_answers_only_as_localhost_and_ends_when_told(swept):
    with serving(swept.files.local_path) as (process, links):
        server = links["Front and best settings"].partition("#")[0]
        address = f"{server}api/2.0/mlflow/experiments/get?experiment_id=1"
        assert server.startswith("http://127.0.0.1:")
        assert json.load(DIRECT.open(address))["experiment"]["name"] == "small"
        with pytest.raises(urllib.error.HTTPError, match="403"):
            DIRECT.open(urllib.request.Request(server, headers={"Host": "example.invalid"}))
        process.terminate()
        assert process.wait(60) == 0
        with pytest.raises(OSError, match="refused"):
            DIRECT.open(address)


def test_a_taken_port_and_a_damaged_database_are_refused(swept, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="--port"):
        ui.run(swept.files.local_path, taken.getsockname()[1])
    (tmp_path / "mlflow.db").write_text("not a database")
    with pytest.raises(InputError, match="run the sweep again"):
        ui.run(tmp_path, free_port())
