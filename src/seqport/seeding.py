"""Randomness that is a function of its purpose, so that no generator state has to be saved."""

import hashlib

import numpy as np


def derive_seed(*purpose: int | str) -> int:
    """A 64-bit seed that depends on these values alone, on every machine."""
    digest = hashlib.blake2b("\0".join(map(str, purpose)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def generator(*purpose: int | str) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(derive_seed(*purpose)))


def permutation(size: int, *purpose: int | str) -> np.ndarray:
    """A shuffle made from raw bits: NumPy keeps those stable across releases, but not its shuffles."""
    return np.argsort(generator(*purpose).bit_generator.random_raw(size), kind="stable")
