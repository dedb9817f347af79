# T5, with the prefix that it was pretrained with. For Flan-T5 or a larger size, pass --model_name_or_path.
#   python run.py recipes/t5.yaml --train_file train.csv --validation_file dev.csv --test_file test.csv
model_name_or_path: google-t5/t5-small
output_dir: outputs/t5
source_prefix: "summarize: "
max_source_length: 512
max_target_length: 128
learning_rate: 3.0e-4
warmup_steps: 0.05
num_train_epochs: 3
per_device_train_batch_size: 8
num_beams: 4
logging_steps: 0.05
save_total_limit: 2
