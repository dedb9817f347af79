"""Comparing the signatures that scores are saved with."""


def same_judge(first: str | None, second: str | None) -> bool:
    """Its weights identify a judge. Earlier releases recorded only its name, which must then do."""
    if not (first and second):
        return not (first or second)
    one, other = (dict(part.partition(":")[::2] for part in signature.split("|")) for signature in (first, second))
    shared = one.keys() & other.keys() - {"seqport"}
    return all(one[name] == other[name] for name in shared - ({"judge"} if "weights" in shared else set()))
