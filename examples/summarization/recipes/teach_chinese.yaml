# Teach English T5 to summarize Chinese. The defaults suit about a thousand rows.
#   python run.py recipes/teach_chinese.yaml --train_file train.csv --validation_file dev.csv --test_file test.csv
# The finished model is in outputs/teach_chinese/everything.
model_name_or_path: google-t5/t5-small
output_dir: outputs/teach_chinese
max_source_length: 256
max_target_length: 48
learning_rate: 1.0e-3
per_device_train_batch_size: 8
logging_steps: 10
save_total_limit: 1

stages:
  # T5 reads nearly every Chinese character as one unknown token.
  - name: vocabulary
    extend_vocabulary: true

  # Settle the new rows before their noise can reach the layers.
  - name: embeddings
    trainable_parameters: shared|embed_tokens|lm_head
    max_steps: 50
    predict_with_generate: false
    do_predict: false

  - name: everything
    num_train_epochs: 2
    warmup_steps: 0.05
