"""`Rouge` as a script for the `evaluate` library: `evaluate.load(seqport.metrics.EVALUATE_MODULE)`."""

from typing import Any

import datasets
import evaluate

from seqport.metrics import Rouge


class SeqportRouge(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        text = datasets.Value("string")
        return evaluate.MetricInfo(
            description="ROUGE F1 for English, Chinese and other scripts, as a plain mean over rows.",
            citation="",
            inputs_description="Takes the arguments of seqport.Rouge.compute, and chinese_tokens.",
            features=[
                datasets.Features({"predictions": text, "references": datasets.Sequence(text)}),
                datasets.Features({"predictions": text, "references": text}),
            ],
        )

    def _compute(self, chinese_tokens: str = "char", **arguments: Any) -> dict[str, Any]:
        return Rouge(chinese_tokens).compute(**arguments)
