"""A student beside the teacher that wrote its labels, on the rows that were held out."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean

from seqport.metrics import paired_interval
from seqport.reports.language import tr
from seqport.reports.runs import ROUGE_LABELS, Run, mean_words, score_rows


def origin_of_labels(run: Run) -> Iterator[str]:
    for split, name in {"train": tr("training"), "eval": tr("validation")}.items():
        results = run.results_of(split)
        if count := results.get("model_written_labels"):
            corrected = tr(", with {:,} corrected since", n) if (n := results.get("corrected_labels")) else ""
            rows = tr("{:training row}" if split == "train" else "{:validation row}", count)
            origin = tr("The labels of {rows} are model-written, by {teacher}", rows=rows, teacher=results["teacher"])
            yield origin + corrected + tr(".")
        if reasons := results.get("labels_left_out"):
            yield tr("Labels of {split} rows that were left out: {reasons}.", split=name, reasons=reasons)
    if run.result("eval_model_written_labels"):
        yield tr("Scores against those labels are agreement with the teacher. They do not say that either is right.")


def side_by_side(run: Run) -> dict[str, tuple[str, str]]:
    """Each figure's title, with the student's value and the teacher's."""
    own, results = run.predictions.get("eval", []), run.results_of("eval")
    pairs = [(own[row.place], row) for row in run.teacher if row.place is not None and row.place < len(own)]
    if not (pairs := [(student, teacher) for student, teacher in pairs if not student.skipped]):
        return {}
    agreement = score_rows(run.rouge, [replace(student, references=(teacher.text,)) for student, teacher in pairs])
    title = tr("Agreement with the teacher, in ROUGE-L, on {:row}", len(pairs))
    found = {title: (f"{fmean(agreement['rougeL']):.1f}", "")}
    # Only the rows that came with a summary have one among the teacher's own predictions.
    if scored := [pair for pair in pairs if pair[1].references]:
        students, teachers = (score_rows(run.rouge, side) for side in zip(*scored, strict=True))
        for name in ("rouge1", "rouge2", "rougeL"):
            gap = paired_interval(teachers[name], students[name])
            title = ROUGE_LABELS[name] + tr(" against your summaries of {:row}", len(scored))
            title += tr(" (difference {:+.1f}, from {:+.1f} to {:+.1f})", *gap)
            found[title] = (f"{fmean(students[name]):.1f}", f"{fmean(teachers[name]):.1f}")
    student_words, teacher_words = (mean_words(row.text for row in side) for side in zip(*pairs, strict=True))
    found["Words a summary"] = (f"{student_words:.1f}", f"{teacher_words:.1f}")
    sizes = (results.get("megabytes"), results.get("teacher_megabytes"))
    found["Size of the weights"] = tuple(f"{size:,.0f} MB" if size else tr("unknown") for size in sizes)  # type: ignore[assignment]
    seconds = (results.get("runtime", 0) / len(own), results.get("teacher_seconds_a_row", 0))
    found["Seconds a document"] = (f"{seconds[0]:.2f}", f"{seconds[1]:.2f}")
    return found
