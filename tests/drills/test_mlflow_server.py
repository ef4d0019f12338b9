"""A lab's MLflow server: on PostgreSQL, with logins and proxied artifacts, behind a host name.

Its clients run in a mount namespace with a hosts file of their own, so no name is sent to DNS.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

from analysis.results.mlflow_runs import all_runs, open_client, results_in_mlflow
from orchestrator.ports import free_port
from orchestrator.store.files import stored_results
from orchestrator.tracking.health import tracking_problem
from orchestrator.tracking.saved_views import saved_view_tags
from search_spaces.study import load_study
from tests.orchestrator.support import run_tracked, small_study, write_study
from tests.orchestrator.tracking.servers import mlflow_server

pytestmark = pytest.mark.drill

POSTGRES = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
IS_ROOT = os.geteuid() == 0
UNSHARE = ["unshare", "--mount", *([] if IS_ROOT else ["--map-root-user"])]
# Every password has this in it.
SECRET = "hunter2"
LOGINS = {user: f"{SECRET}-of-the-user-{user}" for user in ("admin", "al", "guest")}
DATABASE_PASSWORD = f"{SECRET}-of-the-database"

CLIENT = """
import sys
from pathlib import Path
from orchestrator.console import show_log
from orchestrator.tracking.health import tracking_problem
from search_spaces.study import load_study
from tests.orchestrator.support import run_driver

show_log()
study = load_study(Path(sys.argv[1]))
print("Problem:", tracking_problem(study))
run_driver(study)
"""


@dataclass
class Postgres:
    port: int

    def uri(self, database, password=DATABASE_PASSWORD):
        return f"postgresql+psycopg2://lab:{password}@127.0.0.1:{self.port}/{database}"

    def run(self, program, *arguments):
        command = [
            POSTGRES.with_name(program),
            "-h",
            "127.0.0.1",
            "-p",
            str(self.port),
            "-U",
            "lab",
        ]
        env = os.environ | {"PGPASSWORD": DATABASE_PASSWORD}
        return subprocess.check_output([*command, *arguments], env=env, text=True)

    def rows(self, database):
        """All that it stores, but for counters and the random key of a dump."""
        lines = self.run("pg_dump", "--data-only", database).splitlines()
        return sorted(line for line in lines if "setval" not in line and "restrict " not in line)


@pytest.fixture(scope="module")
def postgres():
    if POSTGRES is None:
        pytest.skip("needs PostgreSQL in /usr/lib/postgresql: apt-get install postgresql")
    # PostgreSQL refuses to run as root, and no other user may enter pytest's folders.
    with tempfile.TemporaryDirectory(prefix="fairsweep-postgres-", dir="/tmp") as folder:
        user, port = "nobody" if IS_ROOT else None, free_port()
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [POSTGRES.with_name(program), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True)

        Path(folder, "password").write_text(DATABASE_PASSWORD)
        Path(folder, "password").chmod(0o644)
        run("initdb", "-U", "lab", "--pwfile=password", "--auth=scram-sha-256", "--no-sync")
        options = f"-h 127.0.0.1 -p {port} -k {folder} -c fsync=off"
        try:
            run("pg_ctl", "start", "--wait", "-l", "log", "-o", options)
            yield Postgres(port)
        finally:
            run("pg_ctl", "stop", "--wait", "--mode=immediate")


@dataclass
class Lab:
    port: int
    artifacts: Path

    def uri(self, user="al", host="127.0.0.1"):
        return f"http://{user}:{LOGINS[user]}@{host}:{self.port}"


@pytest.fixture(scope="module")
def lab(postgres, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("server"), free_port()
    for database in ("mlflow", "logins"):
        postgres.run("createdb", database)
    (folder / "auth.ini").write_text(
        f"[mlflow]\ndefault_permission = READ\ndatabase_uri = {postgres.uri('logins')}\n"
        f"admin_username = admin\nadmin_password = {LOGINS['admin']}\n"
    )
    with mlflow_server(
        folder,
        *("--app-name", "basic-auth", "--backend-store-uri", postgres.uri("mlflow")),
        *("--artifacts-destination", str(folder / "artifacts")),
        *("--allowed-hosts", f"mlflow.test:{port},127.0.0.1:{port}"),
        env={
            "MLFLOW_AUTH_CONFIG_PATH": str(folder / "auth.ini"),
            "MLFLOW_FLASK_SERVER_SECRET_KEY": "only for this drill",
        },
        port=port,
    ):
        import requests

        lab = Lab(port, folder / "artifacts")
        for user in ("al", "guest"):
            login = {"username": user, "password": LOGINS[user]}
            address = f"{lab.uri('admin')}/api/2.0/mlflow/users/create"
            requests.post(address, json=login, timeout=120).raise_for_status()
        yield lab


def sweep_by_name(study_file):
    """Check and sweep a study where `mlflow.test` and `other.test` are this machine."""
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("needs a mount namespace: run it as root, or allow user namespaces")
    folder = study_file.parent
    (folder / "hosts").write_text("127.0.0.1 localhost mlflow.test other.test\n")
    (folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
    (home := folder / "home").mkdir(exist_ok=True)
    script = 'for f in hosts nsswitch.conf; do mount --bind "$0/$f" /etc/$f; done; exec "$@"'
    done = subprocess.run(
        [*UNSHARE, "sh", "-ec", script, folder, sys.executable, "-c", CLIENT, study_file],
        env=os.environ | {"HOME": str(home), "TMPDIR": str(home), "no_proxy": "*"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    said = " ".join((done.stdout + done.stderr).split())
    assert done.returncode == 0 and SECRET not in said, said
    return said


def files_with_a_password(*folders):
    files = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    assert files
    return [path for path in files if SECRET.encode() in path.read_bytes()]


def test_a_study_arrives_whole_and_no_password_is_kept(postgres, lab, tmp_path):
    path = write_study(
        tmp_path,
        tracking=lab.uri(host="mlflow.test"),
        variants={"Base": {}, "Mine": {"pair_loss": "descon"}},
        search={"trials": 2, "space": {"pair_loss.k": [3, 10]}},
        seeds=[0, 1],
    )
    said, study = sweep_by_name(path), load_study(path)
    assert "Problem: None" in said and "MLflow" not in said, said

    results, client = stored_results(study.output), open_client(lab.uri())
    assert set(results["status"]) == {"finished"}
    ordered = [
        table.sort_values(["cell", "trial", "dataset"], ignore_index=True)
        for table in (results_in_mlflow(lab.uri(), "small"), results)
    ]
    pd.testing.assert_frame_equal(*ordered)
    experiment = client.get_experiment_by_name("small")
    views = saved_view_tags(study)
    assert len(views) >= 3 and views.items() <= experiment.tags.items()
    assert all(json.loads(experiment.tags[key]) for key in views)
    runs = list(all_runs(client, experiment.experiment_id))
    assert {run.info.status for run in runs} == {"FINISHED"}
    assert all(run.info.artifact_uri.startswith("mlflow-artifacts:/") for run in runs)
    for run_id in set(results["run_id"]):
        assert [point.step for point in client.get_metric_history(run_id, "train/loss")] == [1, 2]
        assert {file.path for file in client.list_artifacts(run_id)} == {"log.txt", "recipe.json"}
    (uploaded,) = lab.artifacts.glob(f"{experiment.experiment_id}/*/artifacts/report.html")
    for name in ("report.html", "results.csv", "figures", "tables"):
        assert uploaded.with_name(name).exists()
    assert uploaded.read_bytes() == Path(study.output, "report.html").read_bytes()

    assert not files_with_a_password(study.output, lab.artifacts, tmp_path / "home")
    assert not [row for row in postgres.rows("mlflow") if SECRET in row]


def test_a_host_name_that_is_not_allowed_is_named_with_its_cure(lab, tmp_path):
    path = write_study(tmp_path, name="refused", tracking=lab.uri(host="other.test"))
    # Once by the check, and once by the sweep.
    assert sweep_by_name(path).count(f"`--allowed-hosts other.test:{lab.port}`") == 2


@pytest.mark.parametrize("login", ["", f"al:{SECRET}-but-wrong@"], ids=["missing", "wrong"])
def test_a_missing_or_wrong_password_is_named(lab, tmp_path, caplog, monkeypatch, login):
    study = small_study(
        tmp_path, name=tmp_path.name, tracking=f"http://{login}127.0.0.1:{lab.port}"
    )
    problem = tracking_problem(study)
    assert set(run_tracked(study).results["status"]) == {"finished"}
    for said in (problem, caplog.text):
        assert "missing or wrong (401)" in said and SECRET not in said

    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "al")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", LOGINS["al"])
    # As the message says, a login in the URI takes precedence.
    assert tracking_problem(study) == (problem if login else None)


def test_a_check_leaves_nothing_behind_and_finds_who_may_only_read(postgres, lab, tmp_path):
    def problem(name, user):
        return tracking_problem(small_study(tmp_path, name=name, tracking=lab.uri(user)))

    def stored():
        return postgres.rows("mlflow"), {
            path for path in lab.artifacts.rglob("*") if path.is_file()
        }

    open_client(lab.uri()).create_experiment("of al")
    before = stored()
    for name, user in (("of al", "al"), ("new", "al"), ("new", "guest"), ("new", "admin")):
        assert problem(name, user) is None
    assert "denies this user permission (403)" in problem("of al", "guest")
    assert stored() == before and not (tmp_path / "runs").exists()


def test_a_check_finds_artifacts_that_the_server_cannot_store(lab, tmp_path):
    experiment = open_client(lab.uri()).create_experiment("blocked")
    lab.artifacts.mkdir(exist_ok=True)
    (lab.artifacts / experiment).write_text("a file, where a folder is needed")
    study = small_study(tmp_path, name="blocked", tracking=lab.uri())
    assert "cannot store artifacts" in tracking_problem(study)


def test_a_sweep_writes_to_the_database_itself(postgres, tmp_path, caplog):
    postgres.run("createdb", "direct")
    study = small_study(tmp_path, tracking=postgres.uri("direct"))
    empty = postgres.rows("direct")
    assert tracking_problem(study) is None and postgres.rows("direct") == empty
    results = run_tracked(study).results
    pd.testing.assert_frame_equal(results_in_mlflow(postgres.uri("direct"), None), results)
    assert not files_with_a_password(study.output)

    postgres.run(
        "psql", "direct", "-c", "ALTER DATABASE direct SET default_transaction_read_only = on"
    )
    assert "read-only" in tracking_problem(study)
    wrong = small_study(tmp_path, tracking=postgres.uri("direct", f"{SECRET}-but-wrong"))
    run_tracked(wrong, pytest.fail)
    for said in (tracking_problem(wrong), caplog.text):
        assert "password authentication failed" in said and SECRET not in said
