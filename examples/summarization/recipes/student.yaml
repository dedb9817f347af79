# A small model, taught by a teacher that labels your documents. This teacher runs on your machine.
# For a remote one, pass --label_with openai:NAME.
#   python run.py recipes/student.yaml --train_file documents
model_name_or_path: google/flan-t5-small
label_with: facebook/bart-large-cnn
output_dir: outputs/student
validation_split: 0.1
max_source_length: 512
max_target_length: 160
num_train_epochs: 3
save_total_limit: 2
