import sys

import pytest

from seqport.data import DataArguments, load_splits
from seqport.errors import UsageError
from tests.data.writers import ENGLISH, SIMPLIFIED, delimited, json_lines, records


def texts(examples):
    return [example.text for example in examples]


@pytest.fixture
def twenty_rows(save):
    return save("rows.csv", delimited([(f"row {number}", "s") for number in range(20)]))


def test_flags_parse_from_a_command_line_and_from_json():
    from transformers import HfArgumentParser

    parser = HfArgumentParser(DataArguments)
    flags = "--train_file a.csv b*.csv --validation_split 50 --max_target_length 9 --pad_to_max_length"
    [parsed] = parser.parse_args_into_dataclasses(flags.split())
    assert (parsed.train_file, parsed.validation_split) == (["a.csv", "b*.csv"], 50)
    assert (parsed.val_max_target_length, parsed.pad_to_max_length) == (9, True)
    assert parser.parse_dict({"test_file": "a.csv"})[0].test_file == ["a.csv"]
    assert "--delimiter" in parser.format_help()


@pytest.mark.parametrize(
    "flags",
    [
        {"max_source_length": 0},
        {"max_target_length": "128"},
        {"max_train_samples": -1},
        {"train_file": 3},
        {"validation_split": 0},
        {"validation_split": 1.5},
        {"validation_split": float("nan")},
        {"validation_split": 0.1, "validation_file": "a.csv"},
        {"encoding": "utf-9"},
        {"encoding": "base64"},
        {"delimiter": ";;"},
        {"dataset_config_name": "3.0.0"},
    ],
    ids=str,
)
def test_a_wrong_value_is_refused_by_name(flags):
    with pytest.raises(UsageError, match=f"`{next(iter(flags))}`"):
        DataArguments(**flags)


@pytest.mark.parametrize(
    ("split", "flags"),
    [
        ("train", "`train_file`"),
        ("eval", "`validation_file` or `validation_split`"),
        ("predict", "`test_file`"),
    ],
)
def test_a_split_without_a_source_names_its_flags(split, flags):
    with pytest.raises(UsageError, match=flags):
        load_splits(DataArguments(), [split], seed=0)


def test_only_wanted_splits_are_read_and_each_is_cut_to_its_limit(save, twenty_rows):
    first = save("first.csv", "text,summary\nno summary,\nfirst,s\n")
    files = [first, twenty_rows]
    arguments = DataArguments(
        train_file=files,
        validation_file="absent",
        test_file=files,
        max_train_samples=2,
        max_predict_samples=2,
    )
    splits = load_splits(arguments, ["train", "predict"], seed=0)
    assert {name: texts(split) for name, split in splits.items()} == {
        "train": ["first", "row 0"],
        "predict": ["no summary", "first"],
    }


@pytest.mark.parametrize(("size", "count"), [(0.25, 5), (0.001, 1), (1, 1), (7.0, 7)])
def test_a_validation_split_is_a_seeded_partition(twenty_rows, size, count):
    def ids(splits, seed):
        loaded = load_splits(DataArguments(train_file=twenty_rows, validation_split=size), splits, seed=seed)
        return [[example.id for example in loaded[name]] for name in splits]

    train, held_out = ids(["train", "eval"], seed=1)
    assert len(held_out) == count
    assert sorted(train + held_out) == list(range(20))
    assert ids(["train"], seed=1) + ids(["eval"], seed=1) == [train, held_out]
    assert ids(["eval"], seed=2) != [held_out]


def test_a_validation_split_must_leave_rows_to_train_on(twenty_rows):
    with pytest.raises(UsageError, match="leaves none of the 20 rows"):
        load_splits(DataArguments(train_file=twenty_rows, validation_split=20), ["train"], seed=0)


@pytest.fixture
def datasets(monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    return datasets


@pytest.mark.parametrize("saved_to_disk", [False, True])
def test_a_data_set_in_a_local_folder(datasets, tmp_path, twenty_rows, saved_to_disk):
    folder = tmp_path / "news"
    folder.mkdir()
    rows = {"train": ENGLISH, "validation": SIMPLIFIED}
    if saved_to_disk:
        parts = {name: datasets.Dataset.from_list(records(part)) for name, part in rows.items()}
        datasets.DatasetDict(parts).save_to_disk(str(folder))
    else:
        for name, part in rows.items():
            (folder / f"{name}.jsonl").write_text(json_lines(part), encoding="utf-8")

    def load(splits, **flags):
        arguments = DataArguments(dataset_name=str(folder), **flags)
        return load_splits(arguments, splits, seed=0, cache_dir=tmp_path / "cache").values()

    train, validation, test = load(["train", "eval", "predict"], test_file=twenty_rows)
    assert [(example.text, *example.references) for example in [*train, *validation]] == ENGLISH + SIMPLIFIED
    assert len(test) == 20
    with pytest.raises(UsageError, match=r"no test split .* Pass `test_file`"):
        load(["predict"])


def test_a_folder_without_data_is_refused(datasets, tmp_path):
    with pytest.raises(UsageError, match="Cannot load `dataset_name`"):
        load_splits(DataArguments(dataset_name=str(tmp_path)), ["train"], seed=0)


def test_dataset_name_without_the_library_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(UsageError, match=r"\[datasets\]"):
        load_splits(DataArguments(dataset_name=str(tmp_path)), ["train"], seed=0)
