# Learn from thumbs up and down, in the columns text, summary and desirable.
#   python run.py recipes/kto.yaml --model_name_or_path tuned --train_file verdicts.csv
model_name_or_path: tuned
output_dir: outputs/kto
objective: kto
beta: 0.1
learning_rate: 1.0e-4
warmup_steps: 0.1
num_train_epochs: 1
max_source_length: 512
max_target_length: 64
logging_steps: 0.1
save_total_limit: 2
