"""`--report_to` with the real clients, offline. Each runs in a process of its own, as they keep global state."""

import json
import os
import struct
import subprocess
import sys

import pytest

from tests.script.places import SCRIPT, losses, read

QUIET = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}


@pytest.fixture
def reported(flags, tmp_path):
    def run(tracker, **variables):
        words = flags(report_to=tracker, run_name="first try", hub_token="secret", test_file=None)
        environment = os.environ | QUIET | variables
        ended = subprocess.run([sys.executable, SCRIPT, *words], cwd=tmp_path, env=environment, capture_output=True)
        assert ended.returncode == 0, ended.stderr.decode()
        return losses(tmp_path / "run"), read(tmp_path / "run" / "eval_results.json")["eval_rouge1"]

    return run


def records_in(log, header=7, block=32768):
    """wandb's offline file is a LevelDB log: chunks with a checksum, a length and a kind, in blocks."""
    position, record = header, b""
    while position + header <= len(log):
        if block - position % block < header:
            position += -position % block
            continue
        length, kind = struct.unpack_from("<4xHB", log, position)
        position += header + length
        record += log[position - length : position]
        if kind in (1, 4):  # whole, or the last part
            yield record
            record = b""


def test_wandb_gets_the_settings_the_curve_and_the_scores(reported, tmp_path):
    from wandb.proto.wandb_internal_pb2 import Record

    curve, rouge = reported("wandb", WANDB_CONFIG_DIR=str(tmp_path), WANDB_CACHE_DIR=str(tmp_path))
    [log] = tmp_path.glob("wandb/offline-run-*/*.wandb")
    records = [Record.FromString(data) for data in records_in(log.read_bytes())]
    history = [{"/".join(x.nested_key) or x.key: json.loads(x.value_json) for x in r.history.item} for r in records]
    assert [(row["train/global_step"], row["train/loss"]) for row in history if "train/loss" in row] == list(
        enumerate(curve, 1)
    )
    assert [row["eval/rouge1"] for row in history if "eval/rouge1" in row] == [rouge]
    assert all(text in log.read_bytes() for text in (b"first try", b"learning_rate"))
    assert b'"secret"' not in log.read_bytes()


def test_mlflow_gets_the_settings_the_curve_and_the_scores(reported, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow import MlflowClient

    database = f"sqlite:///{tmp_path / 'runs.db'}"
    curve, rouge = reported("mlflow", MLFLOW_TRACKING_URI=database, MLFLOW_EXPERIMENT_NAME="summaries")
    client = MlflowClient(database)
    [run] = client.search_runs([client.get_experiment_by_name("summaries").experiment_id])
    assert (run.info.run_name, run.info.status, run.data.params["max_steps"]) == ("first try", "FINISHED", "4")
    assert [(x.step, x.value) for x in client.get_metric_history(run.info.run_id, "loss")] == list(enumerate(curve, 1))
    assert run.data.metrics["eval_rouge1"] == rouge
    assert "secret" not in run.data.params.values()


def test_a_missing_client_is_found_before_training(refusal, monkeypatch):
    monkeypatch.setattr("seqport.training.displays.MLflow.package", "not_installed")
    assert "--report_to mlflow needs its client. Run: pip install mlflow" in refusal(report_to="mlflow")
