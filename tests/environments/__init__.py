"""The device suite in environments that are not ours. Arguments go to pytest."""
