"""Whether a summary says only what its source does, as a model judges it."""
