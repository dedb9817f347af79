"""Stepping into a prediction between its batches."""

from seqport.inference import Writer, predicting

GENERATE = Writer.generate


def after_batches(monkeypatch, count, action):
    """Calls `action` once, when so many batches have been summarized and kept. Returns the list of those begun."""
    calls = []

    def watched(*given):
        calls.append(1)
        if len(calls) - 1 == count:
            action()
        return GENERATE(*given)

    monkeypatch.setattr(predicting, "BATCHES_IN_A_STRETCH", 1)
    monkeypatch.setattr(Writer, "generate", watched)
    return calls


def kill():
    raise KeyboardInterrupt
