import gc
import subprocess
import sys

from seqport.models.dropout import Dropout
from seqport.models.sequences import Sequences
from tests.rows import collate, loss_and_gradients, random_rows
from tests.script.places import ROOT

# A process of its own, since the peak only rises. The lean way goes first.
MEASURE = """
import sys
from benchmarks.contestants import peak_megabytes
from seqport import AutoModelForSeq2SeqLM
from seqport.models.dropout import Dropout
from tests.rows import collate, loss_and_gradients, random_rows

config = {"model_type": "t5", "vocab_size": 47, "d_model": 64, "d_kv": 8, "d_ff": 512, "num_layers": 8}
models = [AutoModelForSeq2SeqLM.from_config(config, backend=sys.argv[1], device="cpu") for _ in range(2)]
models[0].gradient_checkpointing_enable()
loss_and_gradients(models[0], collate(models[0], random_rows(1)), dropout=Dropout(0, 0))
start = peak_megabytes()
for model in models:
    loss, _ = loss_and_gradients(model, collate(model, random_rows(8, source=(250, 260))), dropout=Dropout(0, 0))
    print(loss, peak_megabytes() - start)
"""

# The first half fills the caches, which are bounded.
REPEAT = """
import sys
from benchmarks.contestants import peak_megabytes
from seqport import AutoModelForSeq2SeqLM
from seqport.models.dropout import Dropout
from tests.rows import collate, loss_and_gradients, random_rows

config = {"model_type": "t5", "vocab_size": 47, "d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2}
model = AutoModelForSeq2SeqLM.from_config(config, backend=sys.argv[1], device="cpu")
batch = collate(model, random_rows(8))
for half in range(2):
    for step in range(30):
        loss_and_gradients(model, batch, dropout=Dropout(0, step))
        model.generate(batch["input_ids"], batch["attention_mask"], num_beams=2, min_length=4, max_length=4)
    print(peak_megabytes("VmRSS"))
"""

NEW_SHAPES = """
import sys
import numpy as np
from benchmarks.contestants import peak_megabytes
from seqport import get_backend

backend = get_backend(sys.argv[1], "cpu")
weight = backend.asarray(np.ones((32, 32), np.float32))
with backend.no_grad():
    prepared = backend.prepare_linear(weight, None)
    for first in (1, 251):
        for rows in range(first, first + 250):
            x = backend.asarray(np.ones((rows, 32), np.float32))
            backend.to_numpy(backend.linear(x, weight)), backend.to_numpy(prepared(x))
        print(peak_megabytes("VmRSS"))
"""


def figures_from(program, backend):
    output = subprocess.check_output([sys.executable, "-c", program, backend.name], cwd=ROOT, text=True)
    return map(float, output.split())


def test_memory_stays_flat_through_training_and_generation(backend):
    """Called in the usual way, MindSpore 2.10's products would leak 20 MB here, and Paddle's constructor 3 MB."""
    halfway, end = figures_from(REPEAT, backend)
    assert end - halfway < 2


def test_kernels_for_new_shapes_do_not_pile_up(backend):
    """Uncapped, torch's take up to 215 MB here. MindSpore's leave up to 50 MB of holes in the heap as they go."""
    halfway, end = figures_from(NEW_SHAPES, backend)
    assert end - halfway < 80


def test_gradient_checkpointing_lowers_peak_memory(backend):
    lean_loss, lean_peak, loss, peak = figures_from(MEASURE, backend)
    assert lean_loss == loss
    assert lean_peak < 0.7 * peak


def test_gradient_checkpointing_lets_go_of_each_pass(tiny_model):
    model, passes_held = tiny_model(), []
    model.gradient_checkpointing_enable()
    for step in range(4):
        loss_and_gradients(model, collate(model, random_rows(2)), dropout=Dropout(0, step))
        gc.collect()
        passes_held.append(sum(type(thing) is Sequences for thing in gc.get_objects()))
    assert passes_held[-1] <= passes_held[0]
