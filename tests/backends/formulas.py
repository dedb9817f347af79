"""The reference for the conformance suite: each layer's textbook formula, in float64 NumPy."""

import math

import numpy as np

ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: x / (1 + np.exp(-x)),
}


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def layer_norm(x, weight, bias, epsilon):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon) * weight + bias


def rms_norm(x, weight, epsilon):
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + epsilon) * weight


def attention(query, key, value, scale, bias=0, rate=0, keep=1):
    weights = softmax(np.einsum("...qd,...kd->...qk", query, key) * scale + bias)
    return (weights * keep / (1 - rate)) @ value


def packed_attention(query, key, value, heads, spans, scale, rate):
    """`spans` holds (rows, queries, keys, bias, keep). One row and one head at a time."""
    output, first_query, first_key = np.zeros_like(query), 0, 0
    for rows, queries, keys, bias, keep in spans:
        shape = (rows, heads, queries, keys)
        bias = np.broadcast_to(0 if bias is None else bias, shape)
        keep = np.broadcast_to(1 if keep is None else keep, shape)
        for row in range(rows):
            asking, asked = slice(first_query, first_query + queries), slice(first_key, first_key + keys)
            for head, columns in enumerate(np.split(np.arange(query.shape[1]), heads)):
                parts = query[asking, columns], key[asked, columns], value[asked, columns]
                output[asking, columns] = attention(*parts, scale, bias[row, head], rate, keep[row, head])
            first_query, first_key = asking.stop, asked.stop
    return output


def cross_entropy(logits, labels, smoothing):
    losses = -np.log(softmax(logits))
    counted = [(row, label) for row, label in zip(losses, labels, strict=True) if label != -100]
    return np.float64(sum((1 - smoothing) * row[label] + smoothing * row.mean() for row, label in counted))


def numerical_gradient(function, x, step=1e-6):
    gradient = np.zeros_like(x)
    for place in np.ndindex(x.shape):
        nudge = np.zeros_like(x)
        nudge[place] = step
        gradient[place] = (function(x + nudge) - function(x - nudge)) / (2 * step)
    return gradient
