"""An adapter's folder in the script and in the commands."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from seqport import AutoModelForSeq2SeqLM, cli
from tests import reference
from tests.adapters.runs import read, run, with_tokenizer, write_rows
from tests.reference import SHALLOW

TRAINING = {"max_steps": 2, "learning_rate": 0.05, "save_strategy": "no", "max_target_length": 8}


@pytest.fixture(scope="module")
def tuned(tiny_folder, backend, tmp_path_factory):
    root = tmp_path_factory.mktemp("tuned")
    base, rows = with_tokenizer(tiny_folder("t5", **SHALLOW), root / "base"), write_rows(root / "rows.jsonl")
    flags = {"adapter": "pissa", "adapter_rank": 2, "adapter_targets": "q,wo", "source_prefix": "the cat: "}
    flags |= {"train_file": rows, "test_file": rows, "num_beams": 2, "output_dir": root / "adapter"}
    run(backend, model_name_or_path=base, **flags, **TRAINING)
    return root


def test_an_adapter_predicts_summarizes_and_merges_with_its_tuned_settings(tuned, backend, tmp_path, capsys):
    adapter, rows = tuned / "adapter", tuned / "rows.jsonl"
    assert not {"config.json", "model.safetensors"} & {path.name for path in adapter.iterdir()}
    model = AutoModelForSeq2SeqLM.from_pretrained(adapter, backend=backend)
    assert model.config.task_specific_params["summarization"]["prefix"] == "the cat: "
    assert (model.generation_config.num_beams, model.generation_config.max_length) == (2, 8)

    run(backend, model_name_or_path=adapter, test_file=rows, max_target_length=8, output_dir=tmp_path / "again")
    losses = [read(folder / "predict_results.json")["predict_loss"] for folder in (adapter, tmp_path / "again")]
    assert losses[0] == pytest.approx(losses[1], abs=1e-6)

    cli.main(["merge", str(adapter), str(tmp_path / "merged"), "--backend", backend.name])
    assert reference.load(tmp_path / "merged").config.task_specific_params == model.config.task_specific_params
    for folder in (adapter, tmp_path / "merged"):
        capsys.readouterr()
        cli.main(["summarize", str(folder), str(rows), "--backend", backend.name])
        assert capsys.readouterr().out == (adapter / "generated_predictions.txt").read_text(encoding="utf-8")

    for source, message in ((adapter, "already in use"), (tuned / "base", "has no adapter_config.json")):
        with pytest.raises(SystemExit, match="2"):
            cli.main(["merge", str(source), str(tmp_path / "merged"), "--backend", backend.name])
        assert message in capsys.readouterr().err


def test_an_adapter_trains_further_or_is_merged_first(tuned, backend, tmp_path, capsys):
    flags = {"model_name_or_path": tuned / "adapter", "train_file": tuned / "rows.jsonl", "output_dir": tmp_path}
    with pytest.raises(SystemExit, match="2"):
        run(backend, adapter="lora", adapter_rank=4, **flags, **TRAINING)
    assert "already a pissa adapter of rank 2" in capsys.readouterr().err

    run(backend, **flags, **TRAINING)
    assert read(tmp_path / "adapter_config.json") == read(tuned / "adapter" / "adapter_config.json")
    before, after = (load_file(folder / "adapter_model.safetensors") for folder in (tuned / "adapter", tmp_path))
    name = "base_model.model.encoder.block.0.layer.0.SelfAttention.q.lora_A.weight"
    assert not np.array_equal(before[name][:2], after[name][:2])
    np.testing.assert_array_equal(before[name][2:], after[name][2:])

    # Left in the folder, the old adapter would be opened in place of the new model.
    run(backend, adapter="none", overwrite_output_dir=True, **flags, **TRAINING)
    assert {path.name for path in tmp_path.glob("*.safetensors")} == {"model.safetensors"}
    assert "shared.weight" in AutoModelForSeq2SeqLM.from_pretrained(tmp_path, backend=backend).trainable_parameters()


def test_an_adapter_without_a_tokenizer_uses_that_of_its_base(tuned, backend, tmp_path, capsys):
    for name in ("adapter_config.json", "adapter_model.safetensors"):
        (tmp_path / name).write_bytes((tuned / "adapter" / name).read_bytes())
    flags = ["--backend", backend.name, "--source_prefix", "the cat: ", "--num_beams", "2", "--jsonl"]
    cli.main(["summarize", str(tmp_path), str(tuned / "rows.jsonl"), *flags, "--generation_max_length", "8"])
    expected = (tuned / "adapter" / "predictions.jsonl").read_text(encoding="utf-8").splitlines()
    found = capsys.readouterr().out.splitlines()
    assert [json.loads(row)["prediction"] for row in found] == [json.loads(row)["prediction"] for row in expected]
