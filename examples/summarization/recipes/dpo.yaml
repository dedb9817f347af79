# Learn from pairs of a better and a worse summary, in the columns text, chosen and rejected.
#   python run.py recipes/dpo.yaml --model_name_or_path tuned --train_file pairs.csv
model_name_or_path: tuned
output_dir: outputs/dpo
objective: dpo
beta: 0.1
likelihood_weight: 0.2  # without it, both summaries of a pair may grow less likely
learning_rate: 1.0e-4
warmup_steps: 0.1
num_train_epochs: 1
max_source_length: 512
max_target_length: 64
logging_steps: 0.1
save_total_limit: 2
