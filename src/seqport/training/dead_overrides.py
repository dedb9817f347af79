"""Naming the overrides, written for transformers' trainer, that would otherwise be ignored in silence."""

import logging

logger = logging.getLogger(__name__)

# The methods of transformers' trainer that this one never calls, under what to use instead.
_NEVER_CALLED = {
    "Override `compute_loss`, or use a callback's on_step_begin and on_step_end.": """
        training_step _inner_training_loop _init_training_state _prepare_for_training _run_epoch _finalize_training
        compute_loss_context_manager autocast_smart_context_manager get_batch_samples _get_num_items_in_batch
        _prepare_input _prepare_inputs _activate_neftune _deactivate_neftune _is_attention_mask_causal
    """,
    "Set `optim`, `lr_scheduler_type`, `weight_decay` and `max_grad_norm`, and freeze with `train_only`.": """
        create_optimizer create_scheduler create_optimizer_and_scheduler get_optimizer_cls_and_kwargs
        get_decay_parameter_names _get_learning_rate get_learning_rates get_optimizer_group _clip_grad_norm
        _get_grad_norm get_num_trainable_parameters set_initial_training_values get_total_train_batch_size
        _update_auto_batch_size
    """,
    "Override `get_train_dataloader`, `get_eval_dataloader` or `get_test_dataloader`, or pass a `data_collator`.": """
        _get_dataloader get_resumed_dataloader _get_eval_sampler num_examples num_tokens _remove_unused_columns
        _set_signature_columns_if_needed _get_collator_with_removed_columns
    """,
    "Override `prediction_step` or `evaluate`, or pass `compute_metrics`.": """
        evaluation_loop prediction_loop _evaluate _nested_gather _gather_and_numpify _pad_tensors_to_max_len
        load_generation_config torch_jit_model_eval _determine_best_metric
    """,
    "Use a callback's on_save, and its state_dict for what a checkpoint should keep.": """
        _save _save_tpu _save_checkpoint _save_rng_state _save_optimizer_and_scheduler _save_scaler _get_output_dir
        _load_from_checkpoint _load_best_model _load_rng_state _load_optimizer_and_scheduler _load_scaler
        _load_callback_state _issue_warnings_after_load _sorted_checkpoints _rotate_checkpoints
        compare_trainer_and_checkpoint_args
    """,
    "Override `log`, or use a callback's on_log and on_train_end.": """
        _maybe_log_save_evaluate store_flos floating_point_ops _track_num_input_tokens metrics_format end
    """,
    "Override `push_to_hub`, or use a callback's on_push_begin.": """
        init_hf_repo _push_from_checkpoint _finish_current_push _add_sm_patterns_to_gitignore
    """,
    "Make a trainer for each trial, or pass `model_init`.": """
        hyperparameter_search call_model_init _hp_search_setup _report_to_hp_search _tune_save_checkpoint
    """,
    "The backend places the model and joins the ranks. Do any other setup in __init__.": """
        _validate_args _build_accelerator_args create_accelerator_and_postprocess _wrap_model _move_model_to_device
        _prepare_context_parallel_inputs get_sp_size get_cp_size get_tp_size _defer_fsdp_gradient_reduction
        _sync_replicated_trainable_parameters _mixed_mesh_grad_norm _has_mixed_mesh_grads _align_special_tokens
        propagate_args_to_deepspeed _fsdp_qlora_plugin_updates
    """,
}


def warn_of_dead_overrides(trainer: type, base: type) -> None:
    for advice, names in _NEVER_CALLED.items():
        for name in names.split():
            if getattr(trainer, name, None) is not getattr(base, name, None):
                logger.warning("%s overrides %s, which is never called here. %s", trainer.__name__, name, advice)
