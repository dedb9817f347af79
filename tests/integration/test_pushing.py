"""--push_to_hub through the real client, against a stand-in hub on this machine."""

import os
import subprocess
import sys

from tests.script.places import SCRIPT


def push(hub, flags, token):
    """In a process of its own, because the client reads its endpoint when it is imported."""
    environment = os.environ | {"HF_ENDPOINT": hub.address, "HF_HUB_OFFLINE": "0", "no_proxy": "*"}
    environment |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, SCRIPT, *flags(push_to_hub=True, hub_model_id="acme/tuned", hub_token=token)]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_the_model_and_its_card_go_up_and_the_users_text_does_not(hub, flags, tmp_path):
    result = push(hub, flags, "hf_good")
    assert result.returncode == 0, result.stderr
    assert {place for place, _ in hub.files} == {"/api/models/acme/tuned/commit/main"}
    uploaded = {name: content for (_, name), content in hub.files.items()}
    assert uploaded["model.safetensors"] == (tmp_path / "run/model.safetensors").read_bytes()
    assert b"eval_rouge1" in uploaded["README.md"]
    assert {"config.json", "tokenizer_config.json", "all_results.json"} < uploaded.keys()
    assert not [
        name for name in uploaded if any(word in name for word in ("checkpoint", "predictions", "report", "lock"))
    ]


def test_a_bad_token_is_found_before_training(hub, flags, tmp_path):
    result = push(hub, flags, "hf_bad")
    assert result.returncode == 2
    assert "--hub_token" in result.stderr
    assert "step 1" not in result.stdout
