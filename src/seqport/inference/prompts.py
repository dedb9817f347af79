"""The words that seqport itself puts before a document: a chat model's instruction, and a length."""

import re
from dataclasses import dataclass

from seqport import seeding
from seqport.data import Example
from seqport.metrics.length import Limit, length_of, sentences_in

_ASKING = "What is the main point of the text above? Summarize it in {}, in the same language.\n\n"
_ANY_INSTRUCTION = re.compile(r"[\w ]+".join(map(re.escape, _ASKING.split("{}"))))
# A chat model's prefix by default. Tuned models store these very words, so other words would need a name of their own.
INSTRUCTION = _ASKING.format("one or two short sentences")
EARLIER_INSTRUCTION = "Summarize the following in a few sentences, in its own language.\n\n"
_GREETING = re.compile(
    r"""\A(?: (?:sure|certainly|of\ course|okay|好的|当然) [!,.，！。]\s* (?=here|below|以下|下面|这是) )?
    (?: (?:here['’]s|here\ is|here\ are|below\ is)\b [^\n:.]{0,80}
        (?:summary|sentences?|tl;?dr|title) [^\n:.]{0,80} (?::|\.?\n)
      | (?:以下是|下面是|这是) [^\n：:。]{0,30} (?:摘要|总结|概括|标题) [^\n：:。]{0,20} [：:] )? \s*
    (?: [#*\ ]* (?:summary|tl;?dr|摘要|总结) \** (?:[:：]\**|\ *\n) )?""",
    re.IGNORECASE | re.VERBOSE,
)
_FAREWELL = re.compile(
    r"\n\s*(?:(?:let me know if|i hope this|would you like me)\b|希望这|如果您?需要).*\Z", re.IGNORECASE
)


def around_a_document(text: str) -> tuple[str, str]:
    """A chat prompt's start, and what follows its document: the default instruction, or a small model would copy."""
    found = _ANY_INSTRUCTION.match(text)
    return (text[found.end() :], f"\n\n{found[0].strip()}") if found else (text, "")


def with_limit(instruction: str, limit: Limit) -> str:
    return (
        f"{instruction.strip()} Use at most {limit} (in Chinese, a character is a word)."
        if limit
        else instruction.strip()
    )


def bare_summary(answer: str) -> str:
    """Without what a chat model says before and after it."""
    text = _FAREWELL.sub("", _GREETING.sub("", answer.strip())).strip()
    quoted = re.fullmatch(r'["“]([^"“”]*)["”]', text)
    return quoted[1].strip() if quoted else text


def asking_for(limit: Limit, prefix: str, is_taught: bool) -> str:
    """Only the default instruction, and the prefix of a model that was taught lengths, name one."""
    if limit and prefix.startswith(INSTRUCTION):
        return _ASKING.format(f"at most {limit}") + prefix.removeprefix(INSTRUCTION)
    return f"In {limit}: {prefix}" if limit and is_taught else prefix


@dataclass(frozen=True)
class LengthPrompt:
    """Gives each row its prefix, with the length that is asked for or, when it `teaches`, that of the row's summary."""

    limit: Limit
    is_taught: bool
    teaches: bool = False

    def __call__(self, prefix: str, row: Example) -> str:
        if not (self.teaches and row.references):
            return asking_for(self.limit, prefix, self.is_taught)
        summary = row.references[0]
        # Half of the rows name their sentences too, so that the model knows a prompt with those and without.
        sentences = sentences_in(summary) * (seeding.derive_seed(0, summary) % 2)
        return asking_for(Limit(length_of(summary), sentences), prefix, is_taught=True)
