"""Output on an S3 server and tracking on an MLflow server, both real processes on loopback."""

import time

import pandas as pd
import pytest
from pyarrow import fs

from analysis.errors import InputError
from analysis.results.mlflow_runs import all_runs, open_client, results_in_mlflow
from orchestrator.commands import pareto, status
from orchestrator.store.files import Files, stored_results
from orchestrator.store.lock import hold_output
from search_spaces.study import load_study
from testbed.processes import end_tree
from tests.orchestrator.support import command, run_tracked, small_study, train, write_study
from tests.orchestrator.tracking.servers import Server, mlflow_server

pytestmark = pytest.mark.slow

SECRET = "hunter2hunter2"


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with (
        Server(tmp_path_factory.mktemp("s3"), "moto.server") as s3,
        mlflow_server(tmp_path_factory.mktemp("mlflow")) as mlflow,
    ):
        yield s3, mlflow


@pytest.fixture
def bucket(servers, request):
    """An output URI with credentials in it."""
    name = f"bucket{abs(hash(request.node.name))}"
    options = f"scheme=http&endpoint_override=127.0.0.1:{servers[0].port}&region=us-east-1"
    system, _ = fs.FileSystem.from_uri(
        f"s3://key:{SECRET}@{name}?{options}&allow_bucket_creation=true"
    )
    system.create_dir(name)
    return f"s3://key:{SECRET}@{name}/study?{options}"


def test_workers_on_two_nodes_write_to_s3_and_no_credential_is_kept(
    cluster, servers, bucket, tmp_path, capsys
):
    tracking = f"http://user:{SECRET}@127.0.0.1:{servers[1].port}"
    variants = {"Both": {"pair_loss": "descon"}}
    path = write_study(
        tmp_path,
        name="remote",
        output=bucket,
        tracking=tracking,
        resources={"workers": 2},
        variants=variants,
    )
    done = command("sweep", path, env=cluster.env)
    assert done.returncode == 0 and "Warning: Cannot" not in done.stdout, done.stdout + done.stderr
    results, files = stored_results(bucket), Files(bucket)
    assert set(results["status"]) == {"finished"}
    assert b"2 x CPU" in files.read(f"trials/{results['trial'][0]}/model.json")
    pd.testing.assert_frame_equal(results_in_mlflow(tracking, "remote"), results)
    status.run(bucket)
    pareto.run(bucket, tmp_path / "front.csv")

    client = open_client(tracking)
    runs = list(all_runs(client, client.get_experiment_by_name("remote").experiment_id))
    assert "pareto.png" in [
        artifact.path for artifact in client.list_artifacts(runs[0].info.run_id)
    ]
    texts = [
        done.stdout,
        done.stderr,
        capsys.readouterr().out,
        *(str(run.to_dictionary()) for run in runs),
    ]
    texts += [files.read(name).decode("latin-1") for name in files.sizes("")]
    texts += [
        log.read_text("latin-1") for log in cluster.temporary.glob("**/session_2*/logs/**/*.*")
    ]
    # Tune's snapshots hold pickles, in hexadecimal.
    snapshots = [file.read_text() for file in cluster.temporary.glob("**/experiment_state*.json")]
    assert snapshots and not [text for text in snapshots if SECRET.encode().hex() in text]
    assert "remote: finished" in texts[2] and not [text for text in texts if SECRET in text]


CHATTY = """
import logging, warnings, fairsweep

class Chatty(fairsweep.Weighting):
    epochs = 0

    def forward(self, batch):
        return 1 + 0 * batch.group

    def after_epoch(self):
        print("printed https://me:{secret}@example.org/faces".format(secret="hunter2" * 2))
        logging.getLogger(__name__).info("logged")
        # Python may hide a warning that it has shown before.
        self.epochs += 1
        warnings.warn(f"warned after epoch {self.epochs}")
        breakpoint()
"""


@pytest.mark.parametrize("workers", [1, 2])
def test_a_plug_ins_output_reaches_its_log_on_s3(cluster, servers, bucket, tmp_path, workers):
    (tmp_path / "chatty.py").write_text(CHATTY)
    tracking = f"http://127.0.0.1:{servers[1].port}"
    keys = {"output": bucket, "tracking": tracking, "resources": {"workers": workers}}
    path = write_study(tmp_path, name=f"chatty{workers}", seeds=[0, 1, 2], **keys)
    done = command("sweep", path, "--set=weighting=chatty:Chatty", env=cluster.env)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("goes to its trial's log") == done.stdout.count("fairsweep try") == 1
    for trial in set(stored_results(bucket)["trial"]):
        for name in ("log.txt", "log-rank1.txt")[:workers]:
            log = Files(bucket).read(f"trials/{trial}/{name}").decode()
            assert log.count("printed https://example.org/faces") == 2, log
            assert log.count("INFO chatty: logged") == 2, log
            assert log.count("UserWarning: warned") == 2, log
            assert log.count("`fairsweep try`") == 1, log


def test_an_experiment_on_a_server_belongs_to_one_study_file(servers, tmp_path, caplog):
    tracking = f"http://user:{SECRET} [a]@b/c@127.0.0.1:{servers[1].port}"
    path = write_study(tmp_path, name="owned", tracking=tracking)
    assert run_tracked(load_study(path)).results["run_id"].notna().all()
    second = load_study(path.rename(tmp_path / "second.yaml"), ["output=elsewhere"])
    with pytest.raises(InputError, match=r"results of study\.yaml") as refusal:
        run_tracked(second, pytest.fail)
    assert SECRET not in caplog.text + str(refusal.value)


def test_on_s3_a_live_lease_blocks_and_a_dead_one_does_not(bucket):
    files = Files(bucket)
    # As a sweep that was killed leaves it.
    files.write(".lease", b"dead")
    with (
        hold_output(files),
        pytest.raises(InputError, match="another sweep") as refusal,
        hold_output(files),
    ):
        pass
    assert SECRET not in str(refusal.value) and not files.exists(".lease")


def test_on_s3_a_sweep_whose_lease_was_taken_writes_nothing_more(bucket):
    files = Files(bucket)
    with hold_output(files) as held:
        held.write("early", b"")
        files.write(".lease", b"another sweep's")
        time.sleep(2.5)
        with pytest.raises(InputError, match="no longer holds") as refusal:
            held.write("late", b"")
    assert SECRET not in str(refusal.value) and not files.exists("late")
    assert files.read(".lease") == b"another sweep's"


def test_training_outlives_the_mlflow_server_and_its_runs_are_filled_in_later(
    servers, tmp_path, caplog
):
    server = servers[1]
    tracking = f"http://user:{SECRET}@127.0.0.1:{server.port}"
    study = small_study(tmp_path, tracking=tracking, seeds=[0, 1, 2])
    run_tracked(study, limit=1)

    def without_the_server(job, study):
        end_tree(server.process)
        return train(job, study)

    outcome = run_tracked(study, without_the_server)
    said = caplog.text
    assert set(outcome.results["status"]) == {"finished"} and len(outcome.results) == 6
    assert "MLflow is incomplete" in said and SECRET not in said

    server.start()
    results, client = run_tracked(study, work=pytest.fail).results, open_client(tracking)
    runs = all_runs(client, client.get_experiment_by_name("small").experiment_id)
    trials = [run.info.run_id for run in runs if "trial" in run.data.tags]
    assert sorted(trials) == sorted(set(results["run_id"])) and len(trials) == 3
    for run_id in trials:
        assert [point.step for point in client.get_metric_history(run_id, "train/loss")] == [1, 2]
