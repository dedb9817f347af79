# BART-large on the whole of SciTLDR, for comparing with its paper. docs/results.md has the data and the scores.
#   python run.py recipes/scitldr.yaml --train_file train.jsonl
model_name_or_path: facebook/bart-large-cnn
output_dir: outputs/scitldr
summary_lists: references
max_source_length: 512
max_target_length: 64
learning_rate: 3.0e-5
warmup_steps: 0.1
weight_decay: 0.01
label_smoothing_factor: 0.1
num_train_epochs: 2
per_device_train_batch_size: 16
bf16: true # On a CPU this pays only with AVX-512 BF16 or AMX.
logging_steps: 2
save_steps: 25
save_total_limit: 1
