"""The files that a script's run will write: that it may, and which earlier ones they make stale."""

from seqport import hub, identity
from seqport.errors import UsageError
from seqport.generation.flags import GenerationArguments
from seqport.record import MODEL
from seqport.runs import RunFolder, checkpoints, contents, resuming
from seqport.runs.contents import EVALUATED, PRIVATE, PUBLIC, RUN_SETTINGS
from seqport.summarization import run_inputs
from seqport.summarization.settings import Settings

# With the model's files, these flags decide what an evaluation writes and how it is scored.
_DECISIVE = ["source_prefix", "source_template", "system_prompt", "max_source_length", "max_target_length"]
_DECISIVE += ["val_max_target_length", "long_documents", "window_length", "whole_sentences", "lang", "forced_bos_token"]
_DECISIVE += ["num_beams", "generation_num_beams", "generation_max_length", "generation_config", "seed", "bf16", "fp16"]
_DECISIVE += ["rouge_chinese_tokens", "image_options", "preprocess", *vars(GenerationArguments())]
_OF_ALL_SPLITS = (contents.REPORT, contents.COMPARISON, contents.ALL_RESULTS, contents.CARD)


def check(settings: Settings, folder: RunFolder) -> None:
    """On the first rank, before any work."""
    args = settings.training
    folder.check_writable(_names(settings))
    if args.do_train or args.push_to_hub:
        folder.check_model_writable()
    if args.do_train:
        folder.check_not_inputs(folder.record.names(PUBLIC, PRIVATE, contents.WORK))
        folder.check_trainable(resuming.parse_resume(args.resume_from_checkpoint), args.overwrite_output_dir)
    else:
        folder.check_not_inputs(_outdated(settings, folder))


def make_way_for_evaluation(settings: Settings, folder: RunFolder) -> None:
    """On the first rank, and only once there are new results, so that a run that fails costs none of the old."""
    in_use = [contents.PREDICTING.format(split) for split in _scored_splits(settings)]
    outdated = [name for name in _outdated(settings, folder) if name not in in_use]
    folder.remove(outdated, with_checkpoints=_holds_another_run(settings, folder))
    if not settings.is_in_place:
        folder.write_json(EVALUATED, _made_from(settings))
    elif _has_other_weights(settings, folder):
        folder.write_json(EVALUATED, run_inputs.digests(settings, ["model_name_or_path"]))


def _names(settings: Settings) -> list[str]:
    args = settings.training
    names = [RUN_SETTINGS, contents.WARNINGS, contents.REPORT, contents.ALL_RESULTS]
    names += [contents.CARD] * (args.do_train or args.push_to_hub)
    names += ["train_results.json"] if args.do_train else [EVALUATED]
    names += [contents.CANDIDATES] * (args.do_train and args.objective == "brio")
    for split in _scored_splits(settings):
        names += [f"{split}_results.json", contents.PREDICTING.format(split)]
        if args.predict_with_generate:
            names += contents.summary_files(split)
            names += [f"untuned_{contents.predictions_file(split)}"] * (args.do_train and settings.script.score_untuned)
    return names


def _scored_splits(settings: Settings) -> list[str]:
    return ["eval"] * settings.training.do_eval + ["predict"] * settings.training.do_predict


def _holds_another_run(settings: Settings, folder: RunFolder) -> bool:
    has_trained = checkpoints.STATE in folder.record.names() and folder.is_finished
    return not settings.is_in_place and bool(has_trained or folder.record.names(MODEL))


def _outdated(settings: Settings, folder: RunFolder) -> list[str]:
    """What an evaluation removes. Other splits' results stay beside its own only if they are of the same model."""
    record, overwrite = folder.record, settings.training.overwrite_output_dir
    results = record.names(PUBLIC, PRIVATE)
    redone = {name for x in _scored_splits(settings) for name in (f"{x}_results.json", *contents.summary_files(x))}
    if settings.is_in_place:
        scored = [name for name in results if name.startswith(("eval_", "predict", "generated_", "untuned_"))]
        stale = [name for name in scored if name not in redone] if _has_other_weights(settings, folder) else []
        if stale and not overwrite:
            raise _passing_for_this_runs(folder, stale[0])
        return [name for name in results if name in (*redone, *stale, *[contents.ALL_RESULTS] * bool(stale))]
    record.check(_weights_in(folder), "leave another model's settings and results beside")
    if _holds_another_run(settings, folder):
        if not overwrite:
            raise UsageError(
                f"{folder.path} holds another model and its results. "
                "Choose another --output_dir, or pass --overwrite_output_dir to delete them."
            )
        return record.names()
    if overwrite or not (kept := [name for name in results if name not in (*redone, *_OF_ALL_SPLITS)]):
        return results + [name for name in record.names() if name in (RUN_SETTINGS, contents.WARNINGS)]
    if not _is_the_same(settings, folder):
        raise _passing_for_this_runs(folder, kept[0])
    return [name for name in results if name in redone]


def _passing_for_this_runs(folder: RunFolder, name: str) -> UsageError:
    return UsageError(
        f"{folder.path / name} was made by another model or with other settings, and would pass for this run's. "
        "Choose another --output_dir, or pass --overwrite_output_dir to delete the earlier results."
    )


def _weights_in(folder: RunFolder) -> set[str]:
    present = [path.name for path in folder.path.glob("*")]
    return set(hub.needed_files(present, weights=True)) - set(hub.needed_files(present, weights=False))


def _has_other_weights(settings: Settings, folder: RunFolder) -> bool:
    """Whether the model was replaced since the results beside it were made."""
    if before := folder.read_json(EVALUATED):
        return before != run_inputs.digests(settings, ["model_name_or_path"])
    return bool(folder.record.strangers(_weights_in(folder).intersection(folder.record.names(MODEL))))


def _is_the_same(settings: Settings, folder: RunFolder) -> bool:
    if before := folder.read_json(EVALUATED):
        return before == _made_from(settings)
    # Earlier releases recorded only the model's name.
    return folder.read_json(RUN_SETTINGS).get("model_name_or_path") == settings.model.model_name_or_path


def _made_from(settings: Settings) -> dict[str, str]:
    flags = {name: settings.given[name] for name in _DECISIVE if name in settings.given}
    return {"settings": identity.digest(flags)} | run_inputs.digests(settings, run_inputs.MODEL_FLAGS)
