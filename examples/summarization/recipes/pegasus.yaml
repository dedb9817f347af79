# English Pegasus, with Adafactor, whose state is small beside a model of this size.
#   python run.py recipes/pegasus.yaml --train_file train.csv --validation_file dev.csv --test_file test.csv
model_name_or_path: google/pegasus-xsum
output_dir: outputs/pegasus
max_source_length: 512
max_target_length: 64
optim: adafactor
learning_rate: 1.0e-4
warmup_steps: 0.05
label_smoothing_factor: 0.1
num_train_epochs: 3
per_device_train_batch_size: 4
gradient_accumulation_steps: 4
per_device_eval_batch_size: 4
num_beams: 4
logging_steps: 0.05
save_total_limit: 2
