"""Teach a vision-language model to sum up bar charts, which this script draws: python examples/charts/run.py

Any flag of examples/summarization/run.py may follow, such as --dry_run or your own --train_file.
"""

import json
import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from seqport import DataCollatorForSeq2Seq, Rouge, Seq2SeqTrainer
from seqport.summarization import Job, launch

DATA = Path("outputs/chart_data")
CITIES = ["Cairo", "Lima", "Oslo", "Paris", "Perth", "Rome", "Seoul", "Tokyo"]
FLAGS = {
    "model_name_or_path": "HuggingFaceTB/SmolVLM-256M-Instruct",
    "model_source": "transformers",
    "image_column": "chart",
    "image_options": '{"do_image_splitting": false}',  # one tile of 512 pixels in place of 17
    "adapter": "lora",  # on the language model alone
    "adapter_targets": "all-linear",
    "learning_rate": 1e-3,
    "per_device_train_batch_size": 2,
    "num_train_epochs": 1,
    "max_target_length": 32,
    "output_dir": "outputs/charts",
}


def draw(sales: dict[str, int], path: Path) -> None:
    image = Image.new("RGB", (512, 512), "white")
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(34)
    for place, (city, value) in enumerate(sales.items()):
        middle, top = 96 + 160 * place, 440 - 4 * value
        pen.rectangle((middle - 50, top, middle + 50, 440), "steelblue")
        pen.text((middle, top - 8), str(value), "black", font, anchor="ms")
        pen.text((middle, 485), city, "black", font, anchor="ms")
    image.save(path)


def write_split(split: str, count: int) -> Path:
    chance, rows = random.Random(split), []
    for number in range(count):
        sales = dict(zip(chance.sample(CITIES, 3), chance.sample(range(10, 100, 5), 3), strict=True))
        draw(sales, DATA / (chart := f"{split}-{number}.png"))
        least, _, most = sorted(sales, key=sales.__getitem__)
        summary = f"{most} sold the most, {sales[most]}, and {least} the least, {sales[least]}."
        rows.append({"text": "Sales by city", "chart": chart, "summary": summary})  # the path starts at the file
    path = DATA / f"{split}.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def main(job: Job) -> None:
    datasets = job.tokenize(job.read_splits())
    model = job.load_model()
    trainer = Seq2SeqTrainer(
        model=model,
        args=job.training_args,
        data_collator=DataCollatorForSeq2Seq(job.tokenizer, model, **job.padding),
        train_dataset=datasets["train"],
        processing_class=job.tokenizer,
        metrics=[Rouge()],
        callbacks=[job.prediction_writer],
    )
    job.record(trainer, "train", trainer.train(), datasets["train"])
    trainer.save_model()
    output = trainer.predict(datasets["predict"], metric_key_prefix="predict")
    job.record(trainer, "predict", output, datasets["predict"])
    job.finish(trainer)


if __name__ == "__main__":
    DATA.mkdir(parents=True, exist_ok=True)
    files = {"train_file": write_split("train", 48), "test_file": write_split("test", 12)}
    launch(main, argv=[*(f"--{name}={value}" for name, value in (FLAGS | files).items()), *sys.argv[1:]])
