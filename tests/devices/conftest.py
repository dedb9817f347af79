import pytest

from seqport.backends import get_backend


@pytest.fixture(scope="session")
def on_device(backend):
    """The backend as an accelerator runs it. A CPU stands in for one with static shapes."""
    return get_backend(backend.name, backend.device, static_shapes=backend.static_shapes or backend.device == "cpu")
