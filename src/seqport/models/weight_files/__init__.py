"""Weight files as NumPy arrays, with no framework."""

from seqport.models.weight_files.folder import read_weights
from seqport.models.weight_files.safetensors_file import read_safetensors, write_safetensors

__all__ = ["read_safetensors", "read_weights", "write_safetensors"]
