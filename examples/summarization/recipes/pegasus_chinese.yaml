# Randeng-Pegasus for Chinese titles and summaries. ROUGE counts characters.
#   python run.py recipes/pegasus_chinese.yaml --train_file train.csv --validation_split 0.1
model_name_or_path: IDEA-CCNL/Randeng-Pegasus-238M-Summary-Chinese
output_dir: outputs/pegasus_chinese
max_source_length: 512
max_target_length: 64
learning_rate: 5.0e-5
warmup_steps: 0.05
weight_decay: 0.01
num_train_epochs: 3
per_device_train_batch_size: 8
num_beams: 4
rouge_chinese_tokens: char
logging_steps: 0.05
save_total_limit: 2
