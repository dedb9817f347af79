"""Weight files as NumPy arrays, with no framework."""

from seqport.weights.folder import read_weights
from seqport.weights.safetensors_file import read_safetensors, write_safetensors

__all__ = ["read_safetensors", "read_weights", "write_safetensors"]
