"""`--storage`, against an S3 server on loopback. The trials are simulated."""

import json
import shutil
import traceback
from pathlib import Path
from urllib.parse import quote

import platformdirs
import pytest
from cluster.s3_server import BUCKET, SECRET_KEY, enforce_policy, read_documented_policy, serve_s3
from cluster.trees import read_tree
from running import QUICK_SPACE, run_in_process, wait_until
from simulation import SimulatedRunner, make_document
from typer.testing import CliRunner

import paretune
from paretune import cluster
from paretune.cli.main import app
from paretune.cluster import storage
from paretune.cluster.upload import stage_warm_start
from paretune.data.examples import make_example_table
from paretune.errors import InputError, RunError

URI = f"s3://{BUCKET}/paretune/demo"


@pytest.fixture(autouse=True)
def s3(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: tmp_path / "cache")
    with serve_s3(monkeypatch) as client:
        yield client


def run_search(out, trials, uri=URI, on_step=None, **options):
    class Runner(SimulatedRunner):
        def step(self, commands):
            if on_step:
                on_step()
            return super().step(commands)

    return run_in_process(make_document(), out, Runner, trials=trials, storage=uri, **options)


def read_bucket(s3):
    keys = [entry["Key"] for entry in s3.list_objects_v2(Bucket=BUCKET).get("Contents", [])]
    return {key: s3.get_object(Bucket=BUCKET, Key=key)["Body"].read() for key in keys}


def invoke_cli(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_table_and_run_are_read_from_storage_without_storing_credentials(s3, tmp_path, monkeypatch):
    s3.put_object(Bucket=BUCKET, Key="my table.csv", Body=make_example_table("buildings").to_csv(index=False))
    bucket = f"s3://dummy-key-id:{quote(SECRET_KEY, safe='')}@{BUCKET}"
    space = {"heads": ["heating_load"], "space": QUICK_SPACE, "search": {"finals": False}}
    uri = f"{bucket}/demo?region=us-east-1"
    run = run_in_process(space, "first", data=f"{bucket}/my table.csv", storage=uri, trials=1, validation=0.2)
    files, objects = read_tree(run.directory), read_bucket(s3)
    assert not [name for name, content in files.items() if b"secret" in content or b"key-id" in content]
    for name in ("run.json", "front.csv", "trials.csv", "report.html", "models/0/model.keras"):
        assert objects[f"demo/{name}"] == files[name]
    shutil.rmtree(run.directory)

    assert json.loads(invoke_cli("status", uri, "--json"))["state"] == "finished"
    assert "heating_load" in Path(invoke_cli("report", uri).strip()).read_text()
    invoke_cli("export", uri, "--out", "model")
    assert (tmp_path / "model/model.keras").read_bytes() == files["models/0/model.keras"]
    invoke_cli("predict", uri, f"{bucket}/my table.csv", "--out", "predictions.csv")
    assert len((tmp_path / "predictions.csv").read_text().splitlines()) == 1 + run.info.row_counts["all"]
    assert read_bucket(s3) == objects


def test_new_machine_resumes_and_the_old_one_catches_up():
    first = run_search("first", 3).records
    second = run_search("second", 5).records
    assert (len(second), second[:3]) == (5, first)
    assert run_search("first", 6).records[:5] == second
    assert len(paretune.status(URI).records) == 6


def test_copy_is_current_during_the_search(monkeypatch):
    monkeypatch.setattr(storage, "_UPLOAD_INTERVAL_SECONDS", 0.1)
    monkeypatch.setattr(storage, "_MAX_UPLOAD_TIME_FRACTION", 1)
    monkeypatch.setattr(storage, "_MISSED_UPLOAD_COUNT", 10_000)
    counts = set()

    def check_copy():
        if (count := len(paretune.status("run").records)) not in counts:
            counts.add(count)
            wait_until(lambda: len(paretune.status(URI).records) == count)
            stored = paretune.status(URI)
            assert stored.is_running
            assert all((stored.directory / f"weights/{t.number}.npz").exists() for t in stored.top_trials)

    run_search("run", 2, on_step=check_copy)
    assert counts == {0, 1, 2}
    assert not paretune.status(URI).is_running


def test_another_run_is_never_overwritten(s3):
    run_search("first", 2)
    shutil.copytree("first", "diverged")
    run_search("first", 3)
    run_search("diverged", 4, uri=None)
    run_search("unrelated", 4, uri=None)
    objects = read_bucket(s3)
    for out, options in [("diverged", {}), ("unrelated", {}), ("new", {"seed": 1})]:
        with pytest.raises(InputError, match="holds another run"):
            run_search(out, 5, **options)
    assert read_bucket(s3) == objects
    assert len(paretune.status("diverged").records) == len(paretune.status("unrelated").records) == 4
    assert len(run_search("new", 1, uri=f"{URI}-2", seed=1).records) == 1


def test_run_without_trials_is_replaced_only_from_its_own_directory(s3):
    def fail():
        raise RunError("no worker")

    with pytest.raises(RunError, match="no worker"):
        run_search("first", 1, on_step=fail)
    with pytest.raises(InputError, match="holds another run"):
        run_search("second", 1, seed=1)
    assert run_search("first", 1, seed=2).is_finished


def test_first_of_two_writers_stops_uploading():
    results = []

    def resume_elsewhere():
        if not results and paretune.status("first").records:
            results.append(run_search("second", 3))

    with pytest.raises(RunError, match="another process has written"):
        run_search("first", 2, on_step=resume_elsewhere)
    assert paretune.status(URI).records == results[0].records
    assert paretune.status("first").is_finished


def test_failed_upload_warns_then_fails_and_is_repeated(tmp_path, monkeypatch, recwarn):
    monkeypatch.setattr(storage, "_UPLOAD_INTERVAL_SECONDS", 0.05)
    upload, remote = storage.RemoteDirectory.upload, str(tmp_path / "remote")

    def refuse_upload(*arguments):
        raise OSError("quota exceeded")

    def break_storage():
        monkeypatch.setattr(storage.RemoteDirectory, "upload", refuse_upload)
        wait_until(lambda: any("quota exceeded" in str(warning.message) for warning in recwarn))

    with pytest.raises(RunError, match=r"quota exceeded.*results are in run"):
        run_search("run", 2, uri=remote, on_step=break_storage)
    monkeypatch.setattr(storage.RemoteDirectory, "upload", upload)
    assert run_search("run", 2, uri=remote).records == paretune.status(remote).records


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("s3://dummy-key-id:secret@no-bucket/run", "no-bucket"),
        (f"s3://dummy-key-id:sec/secret@{BUCKET}/run", "Cannot parse"),
        (f"s3://{BUCKET}/run?token=secret", "Unexpected query parameter"),
        (f"s3://{BUCKET}/tables", "it holds a.csv"),
        ("unknown://ada:secret@host/run", "Protocol not known"),
        ("run/copy", "overlaps"),
        ("", "expected a URI"),
    ],
)
def test_unusable_storage_is_refused_before_the_search(s3, uri, message):
    s3.put_object(Bucket=BUCKET, Key="tables/a.csv", Body=b"a")
    with pytest.raises(InputError, match=message) as caught:
        run_search("run", 1, uri=uri, on_step=pytest.fail)
    assert "secret" not in "".join(traceback.format_exception(caught.value))
    assert read_bucket(s3) == {"tables/a.csv": b"a"}


def test_status_of_an_empty_location_is_an_error():
    with pytest.raises(InputError, match="holds no run"):
        paretune.status(URI)


def test_documented_policy_is_enough_and_confines_writes(s3, monkeypatch):
    with enforce_policy(s3, read_documented_policy(), monkeypatch):
        run_search("first", 2)
        assert len(run_search("second", 3).records) == 3
        with pytest.raises(InputError, match="ACCESS_DENIED"):
            run_search("third", 1, uri=f"s3://{BUCKET}/elsewhere")


def test_fetch_uses_the_storage_when_the_head_is_down(tmp_path, monkeypatch):
    def refuse_connection(cluster):
        raise RunError("Cannot log in.")

    monkeypatch.setattr("paretune.cluster.connection.connect", refuse_connection)
    provider = {"type": "local", "head_ip": "127.0.0.1", "worker_ips": []}
    provider["paretune_storage"] = f"s3://{BUCKET}/paretune/?region=us-east-1"
    (tmp_path / "cluster.yaml").write_text(json.dumps({"provider": provider, "auth": {"ssh_user": "ray"}}))
    run = run_search("on-head", 2)
    with pytest.warns(match=f"Fetching {URI} instead"):
        fetched = paretune.status(cluster.fetch("cluster.yaml", "demo"))
    assert fetched.is_finished and fetched.records == run.records


def test_warm_start_reads_the_storage_and_submit_sends_only_its_trials(tmp_path):
    source, uri = run_search("first", 2), f"s3://dummy-key-id:secret@{BUCKET}/paretune/demo?region=us-east-1"
    path = stage_warm_start(uri, tmp_path / "staged")
    assert set(read_tree(tmp_path / "staged" / path)) == {"run.json", "space.yaml", "study.db", "front.json"}
    # The same name lets a resume give either form.
    for trial_count, warm_start in [(1, uri), (2, tmp_path / "staged" / path)]:
        run = run_search("second", trial_count, uri=None, warm_start=warm_start)
    assert run.records[0].params == source.top_trials[0].params
    assert b"secret" not in (run.directory / "run.json").read_bytes()
