"""What each figure of a page means."""

from seqport.reports.language import tr

_OWN = "It comes from the script's own metrics or from its objective."
_MEANINGS = {
    "Rows": "The documents in this set.",
    "With references": "The rows that have a summary to compare with. ROUGE is the mean over those.",
    "Loss": "How much the references surprise the model, or what another objective minimizes. Lower is better. "
    "If it falls in training and rises in validation, the model is learning its rows by heart.",
    "Hit the length limit": "The share of summaries that were cut off before the model had finished.",
    "Empty summaries": "How many have no word, though their document has.",
    "Words a summary": "The mean length of the model's summaries. A Chinese character counts as a word.",
    "Words a reference": "The mean length of the summaries that you gave. The model's should be near it.",
    "ROUGE-1": "How many words a summary shares with its reference, from 0 to 100. A false summary can score high.",
    "ROUGE-2": "The same for pairs of neighbouring words.",
    "ROUGE-L": "The same for the longest series of words that both have in one order.",
    "ROUGE-Lsum": "ROUGE-L, taken sentence by sentence.",
    "Untuned": "The model as it was before this run, with the same settings.",
    "Baseline": "The first sentences of each document, taken as its summary. A useful model beats that.",
    "The model's gain": "Its score less that of the line above, on the same rows. The interval says how far other "
    "such rows might move it. If the interval includes 0, the difference may be chance.",
    "Learning rate": "The size of the updates at each step.",
    "Validation ROUGE": "ROUGE on the validation set as training went on.",
    "Validation faithfulness": "The judge's score on the validation set as training went on.",
    "Faithfulness": "How sure a judge is, from 0 to 1, that the document supports a summary's weakest sentence. "
    "An interval says how far other such rows might move it.",
    "Coverage": "How much of the reference, or without one of the document's main sentences, a summary says, from 0 "
    "to 1. A summary that says nothing can be faithful, but covers nothing.",
    "With a doubtful sentence": "The share of judged summaries with a sentence that the judge finds unsupported.",
    "With a number that the source lacks": "The share of summaries with a number whose value is not in the document. "
    "It sees numbers alone, so 0% does not mean that the summaries are true.",
    "New word pairs": "The share of a summary's pairs of neighbouring words that are not in its document. "
    "Near 0% the model copies. A high share may be rewording or invention.",
    "Repeating themselves": "The share of summaries in which over a fifth of the runs of three words have come before.",
    "Copying their source": "The share of summaries that repeat most of the document, or a long stretch of it.",
}


class Glossary(dict[str, str]):
    """A page passes each figure's label through it, and then explains those and no others."""

    def __call__(self, label: str, term: str | None = None) -> str:
        self[tr(term or label)] = tr(_MEANINGS.get(term or label, _OWN))
        return tr(label)
