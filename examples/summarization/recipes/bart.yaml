# BART. For facebook/bart-large or a Chinese BART, pass --model_name_or_path.
#   python run.py recipes/bart.yaml --train_file train.csv --validation_file dev.csv --test_file test.csv
model_name_or_path: facebook/bart-base
output_dir: outputs/bart
max_source_length: 1024
max_target_length: 128
learning_rate: 3.0e-5
warmup_steps: 0.05
weight_decay: 0.01
label_smoothing_factor: 0.1
num_train_epochs: 3
per_device_train_batch_size: 4
gradient_accumulation_steps: 2
num_beams: 4
logging_steps: 0.05
save_total_limit: 2
