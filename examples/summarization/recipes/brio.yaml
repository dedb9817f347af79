# Teach a tuned model to rank its own summaries as ROUGE does.
#   python run.py recipes/brio.yaml --model_name_or_path tuned --train_file train.csv
model_name_or_path: tuned
output_dir: outputs/brio
objective: brio
num_candidates: 6
ranking_length_penalty: 0.6  # for summaries of one sentence; the paper has 2 for longer ones
ranking_margin: 0.1
ranking_weight: 0.02
likelihood_weight: 1.0
learning_rate: 1.0e-4
warmup_steps: 0.1
num_train_epochs: 1
max_source_length: 512
max_target_length: 64
logging_steps: 0.1
save_total_limit: 2
