# Sample summaries, and favour those that a reward scores higher. Try --reward faithfulness, or your own function.
#   python run.py recipes/grpo.yaml --model_name_or_path tuned --train_file train.csv
model_name_or_path: tuned
output_dir: outputs/grpo
objective: grpo
reward: rouge
num_candidates: 6
beta: 0.04
learning_rate: 1.0e-4
warmup_steps: 0.1
num_train_epochs: 1
max_source_length: 512
max_target_length: 64
logging_steps: 0.1
save_total_limit: 2
