"""Optional kernels that make each framework quicker on a CPU. `portable_kernels=True` turns them off.

They lean on private calls. Each module looks those up on import or makes them in its constructor, so that a release
without one fails at once, where `get_backend` can still take the portable class.
"""
