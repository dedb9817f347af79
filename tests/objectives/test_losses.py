"""Each loss and its gradient, against the paper's formula over transformers' logits."""

import itertools

import numpy as np
import pytest

from seqport import AutoModelForSeq2SeqLM, DataCollatorForSeq2Seq
from seqport.models.dropout import Dropout
from tests import reference
from tests.objectives.runs import SETTINGS, share_of_w5, trainer_for


def by_token(peer, source, summary):
    import torch

    ids = torch.tensor(np.array(summary, np.int64))
    logits = peer(torch.tensor(source[None]), decoder_input_ids=ids[None, :-1]).logits[0]
    return logits.log_softmax(-1).gather(1, ids[1:, None])[:, 0]


def dpo(now, start, rows, batch, beta, likelihood_weight):
    import torch

    for source, (chosen, rejected) in rows:
        ratios = [now(source, x).sum() - start(source, x).sum() for x in (chosen, rejected)]
        yield -torch.log(torch.sigmoid(beta * (ratios[0] - ratios[1]))) - likelihood_weight * now(source, chosen).mean()


def kto(now, start, rows, batch, beta, desirable_weight, undesirable_weight):
    drift = np.mean([(now(source, other).sum() - start(source, other).sum()).item() for source, (*_, other) in rows])
    assert drift > 0.05
    for source, (summary, is_desirable, _) in rows:
        ratio = now(source, summary).sum() - start(source, summary).sum()
        if is_desirable:
            yield desirable_weight * (1 - (beta * (ratio - drift)).sigmoid())
        else:
            yield undesirable_weight * (1 - (beta * (drift - ratio)).sigmoid())


def brio(now, start, rows, batch, ranking_margin, ranking_length_penalty, **_):
    for source, (rewards, summary, *candidates) in rows:
        assert list(rewards) == pytest.approx(rewards_of(candidates))
        assert list(rewards) == sorted(rewards, reverse=True)
        f = [now(source, x).sum() / (len(x) - 1) ** ranking_length_penalty for x in candidates]
        pairs = [(i, j) for i, j in itertools.combinations(range(len(f)), 2) if rewards[i] > rewards[j]]
        ranking = sum((f[j] - f[i] + (j - i) * ranking_margin).clamp(min=0) for i, j in pairs)
        yield 10 * ranking - 0.1 * now(source, summary).mean()


def grpo(now, start, rows, batch, beta, epsilon, **_):
    """The samples were drawn by the starting model."""
    import torch

    assert batch["clipped"] > 0
    for source, samples in rows:
        rewards = torch.tensor(rewards_of(samples))
        total = 0
        for sample, advantage in zip(samples, (rewards - rewards.mean()) / (rewards.std() + 1e-4), strict=True):
            ratio = (now(source, sample) - start(source, sample)).exp()
            gain = torch.minimum(ratio * advantage, ratio.clamp(1 - epsilon, 1 + epsilon) * advantage)
            total = total - (gain - beta * (1 / ratio + ratio.log() - 1)).mean() / len(samples)
        yield total


def rewards_of(summaries):
    return share_of_w5([" ".join(f"w{token}" for token in ids if token > 2) for ids in summaries], None, None)


@pytest.mark.parametrize("name", SETTINGS)
def test_the_loss_and_its_gradient_follow_the_paper(backend, tiny_folder, tmp_path, name):
    import torch

    folder = tiny_folder("t5")
    model, peer, starting_peer = (
        AutoModelForSeq2SeqLM.from_pretrained(folder, backend=backend),
        *map(reference.load, [folder] * 2),
    )
    trainer = trainer_for(name, model, tmp_path)
    objective = trainer._started_objective()
    rows = objective.rows(trainer.train_dataset)
    batches = [DataCollatorForSeq2Seq(model=model)([rows[n] for n in range(len(rows))])]
    objective.prepare(model, batches, 0)
    samples = [rollout["samples"] for rollout in objective.state_dict().values()] if name == "grpo" else None

    # The model moves, towards the summaries, so that it differs from its start.
    batch = DataCollatorForSeq2Seq(model=model)(trainer.train_dataset[:])
    peer(**reference.tensors(batch)).loss.backward()
    torch.optim.SGD(peer.parameters(), 0.02).step()
    peer.zero_grad()
    parameters = model.trainable_parameters()
    for key, moved in peer.named_parameters():
        backend.assign(parameters[key], backend.asarray(moved.detach().numpy().copy()))

    [batch], losses = objective.prepare(model, batches, 1), []
    total, gradients = backend.value_and_grad(
        lambda: losses.append(objective.loss(model, batch, Dropout(0, 0))) or losses[0].total, list(parameters.values())
    )
    values = zip((rows[n]["input_ids"] for n in range(5)), samples or [item.value for item in rows.items], strict=True)
    figures = {"clipped": float(backend.to_numpy(losses[0].metrics["clipped"]))} if samples else {}
    scorers = (lambda *x: by_token(peer, *x), lambda *x: by_token(starting_peer, *x).detach())
    (expected := sum(globals()[name](*scorers, list(values), figures, **SETTINGS[name]))).backward()

    assert losses[0].weight == 5
    assert float(backend.to_numpy(total)) == pytest.approx(expected.item(), rel=1e-4, abs=1e-5)
    found = dict(zip(parameters, map(backend.to_numpy, gradients), strict=True))
    assert reference.relative_error(found, {key: x.grad.numpy() for key, x in peer.named_parameters()}) < 1e-4
