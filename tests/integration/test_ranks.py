"""Two real processes against one. They are launched once, and most tests read what that launch left."""

import json
import os
import shutil
import signal
from types import SimpleNamespace

import pytest
from safetensors.numpy import load_file

from tests import reference
from tests.devices import rank_worker, tiny
from tests.devices.launching import launch_ranks
from tests.devices.rank_worker import STEPS, AtStep, trainer_for


@pytest.fixture(scope="module")
def two_places(backend):
    if backend.device != "cpu" and backend.hardware.cards < 2:
        pytest.skip("there is only one card")


@pytest.fixture(scope="module")
def alone(backend, tmp_path_factory):
    return rank_worker.comparable_results(backend, tmp_path_factory.mktemp("alone"))


@pytest.fixture(scope="module")
def job(backend, two_places, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    stop = AtStep(2, lambda: os.kill(os.getpid(), signal.SIGTERM))
    with pytest.raises(SystemExit):
        trainer_for(backend, folder / "begun alone", stop).train()
    shutil.copytree(folder / "begun alone", folder / "seen by one")

    status, output = launch_ranks(backend, folder, rank_worker.__file__, backend.device, folder)
    reports = [folder / f"rank-{rank}.json" for rank in (0, 1)]
    assert all(report.exists() for report in reports), output
    return SimpleNamespace(folder=folder, status=status, ranks=[json.loads(report.read_bytes()) for report in reports])


def test_the_launcher_decides_the_backend(job, backend):
    assert [rank["backend"] for rank in job.ranks] == [backend.name] * 2


@pytest.mark.parametrize("run", ["plain", "dropping"])
def test_two_ranks_give_the_losses_and_norms_of_one(job, alone, run):
    assert len(alone[run]) == 2 * STEPS
    assert job.ranks[0][run] == job.ranks[1][run] == pytest.approx(alone[run], rel=1e-4)


@pytest.mark.parametrize("count", [5, 1])
def test_every_row_is_predicted_once_and_in_order_even_if_a_rank_has_none(job, alone, count):
    predictions, labels, loss = alone[f"{count} rows"]
    assert [[token for token in row if token >= 0] for row in labels] == [r["labels"] for r in rank_worker.ROWS[:count]]
    assert len(set(map(tuple, predictions))) >= min(count, 3)  # or their order would prove nothing
    for rank in job.ranks:
        assert rank[f"{count} rows"] == [predictions, labels, pytest.approx(loss, rel=1e-4)]


@pytest.mark.parametrize("way", ["windows", "parts"])
def test_long_documents_are_read_as_by_one_rank(job, alone, way):
    losses, summaries, parts = alone[way]
    assert way == "windows" or max(map(len, parts)) > 1
    for rank in job.ranks:
        assert rank[way] == [pytest.approx(losses, rel=1e-4), summaries, parts]


@pytest.mark.parametrize("objective", ["dpo", "kto", "brio", "grpo"])
def test_each_objective_gives_the_figures_of_one_rank(job, alone, objective):
    assert job.ranks[0][objective] == job.ranks[1][objective] == pytest.approx(alone[objective], rel=1e-3, abs=1e-4)


def test_gradients_travel_in_a_few_buckets_once_an_update(job, backend):
    messages, during_the_backward_pass = job.ranks[0]["messages"]
    assert during_the_backward_pass == (3 if backend.name == "torch" else 0)
    assert sum(messages) == sum(weight.size for weight in tiny.model(backend).state_dict().values())
    assert max(messages) <= rank_worker.BUCKET_SIZE
    assert len(messages) == 3


def test_only_the_first_rank_writes(job):
    assert "trainer_state.json" in job.ranks[0]["written"]
    assert job.ranks[1]["written"] == ["save_now"]  # the scenario's own doing


def test_a_signal_and_save_now_reach_all_ranks_at_the_same_step(job):
    assert [rank["interrupted"] for rank in job.ranks] == [[128 + signal.SIGTERM, 4]] * 2
    # The first rank may look for the file just before the second has made it.
    saved = sorted(path.name for path in (job.folder / "interrupted").glob("checkpoint-*"))
    assert saved in (["checkpoint-2", "checkpoint-4"], ["checkpoint-3", "checkpoint-4"])


@pytest.mark.parametrize("run", ["interrupted", "sharded and interrupted"])
def test_one_process_resumes_the_run_of_two(job, alone, backend, tmp_path, run):
    steps = []
    folder = shutil.copytree(job.folder / run, tmp_path / "run")
    trainer = trainer_for(backend, folder, *(AtStep(n, lambda n=n: steps.append(n)) for n in range(STEPS + 1)))
    trainer.train()
    assert steps == [5, 6]
    assert tiny.logged(trainer) == pytest.approx(alone["plain"][:STEPS], rel=1e-4)


def test_two_processes_resume_the_run_of_one(job, alone):
    assert job.ranks[1]["resumed"][:2] == pytest.approx(alone["plain"][:2], rel=1e-6)
    assert job.ranks[1]["resumed"] == pytest.approx(alone["plain"][:STEPS], rel=1e-4)


def test_sharded_ranks_resume_from_a_checkpoint_that_only_the_first_can_see(job, alone):
    assert job.ranks[1]["apart"][:2] == job.ranks[1]["resumed"][:2]
    assert job.ranks[1]["apart"] == pytest.approx(alone["plain"][:STEPS], rel=1e-4)
    assert not (job.folder / "empty").exists()


def test_ranks_that_differ_stop_and_say_in_what(job):
    for rank in job.ranks:
        for message, cause in zip(rank["differing"], ("`seed`", "data", "model's weights"), strict=True):
            assert message.startswith(f"Rank 1 differs from rank 0 in its {cause}")


def test_sharding_gives_the_figures_and_the_summaries_of_one_process(job, alone):
    expected = dict(alone["sharded"])
    whole_state = expected.pop("state")
    for rank in job.ranks:
        assert rank["sharded"]["state"] == pytest.approx(whole_state / 2, rel=0.05)
        for name, (figures, summaries) in expected.items():
            assert rank["sharded"][name] == [pytest.approx(figures, rel=1e-4), summaries], name
        for name, figures in rank["sharded objectives"].items():
            assert figures == pytest.approx(alone[name], rel=1e-3, abs=1e-4), name


def test_a_sharded_checkpoint_is_an_ordinary_one(job):
    ordinary, sharded = (job.folder / name / "checkpoint-4" for name in ("interrupted", "sharded and interrupted"))
    assert {path.name for path in sharded.iterdir()} == {path.name for path in ordinary.iterdir()}
    for name in ("model.safetensors", "optimizer.safetensors"):
        found, expected = load_file(sharded / name), load_file(ordinary / name)
        assert found.keys() == expected.keys()
        assert reference.relative_error(found, expected) < 1e-4


def test_ranks_can_agree_on_a_text(job):
    assert [rank["text"] for rank in job.ranks] == ["摘要 0"] * 2


def test_a_killed_rank_ends_the_job_with_an_error(job):
    assert job.status != 0
    assert not (job.folder / "survived").exists()
    with pytest.raises(ProcessLookupError):
        os.kill(job.ranks[0]["pid"], 0)


@pytest.mark.slow
def test_the_script_under_its_launcher_ends_well_with_the_results_of_one_process(backend, two_places, tmp_path):
    flags = [
        *tiny.script_flags(backend, tmp_path),
        "--load_best_model_at_end",
        "--eval_strategy=steps",
        "--eval_steps=4",
    ]
    tiny.run_script(*flags, f"--backend={backend.name}", f"--output_dir={tmp_path / 'one'}")
    halves = ["--per_device_train_batch_size=4", "--per_device_eval_batch_size=2", f"--output_dir={tmp_path / 'two'}"]
    status, output = launch_ranks(backend, tmp_path, tiny.SCRIPT, *flags, *halves, "--static_shapes")
    assert status == 0, output
    losses, predictions = tiny.script_results(tmp_path / "one")
    assert tiny.script_results(tmp_path / "two") == (pytest.approx(losses, abs=1e-4), predictions)


@pytest.mark.slow
def test_a_rank_waits_for_one_that_is_busy_for_long(backend, two_places, tmp_path):
    """Left to themselves, MindSpore's and Paddle's sums on a CPU give up after 30 seconds."""
    script = tmp_path / "late.py"
    script.write_text(
        "import time, seqport\n"
        f"backend = seqport.get_backend(device={backend.device!r})\n"
        "assert backend.ranks.total([1]) == [2]\n"
        "time.sleep(40 * backend.ranks.rank)\n"
        "assert backend.ranks.total([backend.ranks.rank + 1]) == [3]\n",
        encoding="utf-8",
    )
    status, output = launch_ranks(backend, tmp_path, script)
    assert status == 0, output
