# T5 on whole meetings, papers or reports, read in overlapping windows. See docs/generation.md.
#   python run.py recipes/long_documents.yaml --train_file train.csv --test_file test.csv
model_name_or_path: google-t5/t5-small
output_dir: outputs/long_documents
long_documents: windows
window_length: 256
max_target_length: 160
no_repeat_ngram_size: 3
learning_rate: 3.0e-4
num_train_epochs: 3
per_device_train_batch_size: 1
per_device_eval_batch_size: 1
gradient_checkpointing: true
logging_steps: 0.05
save_total_limit: 2
