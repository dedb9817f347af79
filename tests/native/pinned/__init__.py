"""Tests that need a pinned environment. `make test-native` names these files; pytest does not find them itself."""
