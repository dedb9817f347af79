"""The arguments that transformers takes and we lack. Each is harmless here, or is refused with its cure."""

import difflib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from seqport.errors import UsageError

_LIBRARY_MODEL = "Load the model with transformers, and hand that to the trainer."


@dataclass(frozen=True)
class Lacking:
    """Names are given between spaces. A refused argument is let through while it is off, or has an allowed value."""

    harmless: str
    refused: Mapping[str, str]  # each cure, by the names that it is for
    allowed: Mapping[str, Collection[Any]] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return " ".join([self.harmless, *self.refused]).split()

    def check(self, given: Mapping[str, Any], known: Collection[str] = ()) -> None:
        """`known` names the arguments that we do have, as suggestions for a misspelt one."""
        cures = {name: cure for names, cure in self.refused.items() for name in names.split()}
        for name, value in given.items():
            if name not in self.names:
                hints = "".join(f" Did you mean `{near}`?" for near in difflib.get_close_matches(name, known, 1))
                raise UsageError(f"`{name}` is not an argument here or in transformers.{hints}")
            plain = getattr(value, "value", value)  # transformers' enums
            if name in cures and not self._is_let_through(name, plain):
                raise UsageError(f"`{name}` is not supported. {cures[name]}")

    def _is_let_through(self, name: str, value: Any) -> bool:
        if name in self.allowed:
            return value is None or value in self.allowed[name]
        return value is None or (isinstance(value, int | float | str | list | dict) and not value)


TRAINING_ARGUMENTS = Lacking(
    harmless="""
        dataloader_pin_memory dataloader_persistent_workers dataloader_prefetch_factor dataloader_in_order
        dataloader_multiprocessing_context length_column_name label_names past_index
        ddp_find_unused_parameters ddp_bucket_cap_mb ddp_broadcast_buffers ddp_static_graph ddp_backend
        average_tokens_across_devices eval_use_gather_object use_legacy_prediction_loop
        gradient_checkpointing_kwargs activation_checkpointing_kwargs torch_empty_cache_steps use_cache
        fp16_opt_level fp16_backend half_precision_backend liger_kernel_config fsdp_min_num_params
        log_on_each_node log_level_replica logging_nan_inf_filter skip_memory_metrics tpu_metrics_debug
        include_num_input_tokens_seen include_tokens_per_second restore_callback_states_from_checkpoint
        hub_always_push project ray_scope mp_parameters
    """,
    refused={
        "deepspeed fsdp_config fsdp_transformer_layer_cls_to_wrap accelerator_config parallelism_config": (
            "It belongs to one framework. To split a model over the ranks, pass `fsdp='full_shard'` alone."
        ),
        "torchdynamo jit_mode_eval use_liger_kernel": (
            "Leave it out. For speed on an accelerator, use `bf16` and `torch_compile`."
        ),
        "use_mps_device tpu_num_cores": "The devices are a CPU, a GPU and an Ascend. Leave it out.",
        "bf16_full_eval fp16_full_eval": "The weights stay in float32. `bf16` and `fp16` also act in evaluation.",
        "optim_args optim_target_modules": "AdamW and Adafactor have none. Use `adam_beta1` and its like.",
        "neftune_noise_alpha": "No noise is added to the embeddings. Leave it out.",
        "batch_eval_metrics eval_do_concat_batches": "`compute_metrics` gets all rows at once. Leave it out.",
        "save_on_each_node": "Only the first rank writes. Put `output_dir` on a disk that all machines share.",
        "ddp_timeout": "A rank waits 30 minutes for another. Leave it out.",
        "debug": "A loss that is not finite stops the run by itself. For more detail, use `log_level='debug'`.",
        "hub_strategy": "Checkpoints are never uploaded, only the model at the end. Use 'end'.",
        "hub_revision": "Uploads go to the main branch. Leave it out.",
        "push_to_hub_organization": "Write it into `hub_model_id`, as in my-team/my-model.",
        "trackio_space_id trackio_bucket_id trackio_static_space_id": "Use a callback of your own for Trackio.",
    },
    allowed={"eval_do_concat_batches": [True], "ddp_timeout": [1800], "hub_strategy": ["end", "every_save"]},
)

TRAINER = Lacking(
    harmless="ignore_keys_for_eval blocking",
    refused={
        "optimizers optimizer_cls_and_kwargs": (
            "A framework's optimizer runs on one backend only. Set `optim` and `lr_scheduler_type` in `args`."
        ),
        "preprocess_logits_for_metrics": "`compute_metrics` gets generated ids, never logits. Leave it out.",
        "trial": "Make a trainer for each trial, with that trial's `args`.",
        "token private revision": "Set `hub_token` and `hub_private_repo` in `args`. Uploads go to the main branch.",
    },
    allowed={"optimizers": [(None, None), [None, None]]},
)

FROM_PRETRAINED = Lacking(
    harmless="""
        use_safetensors weights_only disable_mmap low_cpu_mem_usage resume_download tqdm_class trust_remote_code
        code_revision max_memory offload_folder offload_buffers offload_state_dict adapter_name
        attn_implementation experts_implementation use_kernels allow_all_kernels kernel_config kernels_mode
        fusion_config return_dict use_cache
    """,
    refused={
        "dtype torch_dtype": "The weights are held in float32. Leave it out, and train with `bf16` or `fp16`.",
        "quantization_config load_in_8bit load_in_4bit gguf_file": "Use the model's unquantized weights.",
        "tp_plan tp_size device_mesh distributed_config": "Every rank holds the whole model. Leave it out.",
        "from_tf from_flax variant key_mapping adapter_kwargs": "Open it with transformers, and save it again.",
        "state_dict": "Use `from_config(config, state_dict=...)`.",
        "ignore_mismatched_sizes": "Load the model as it is, and then call `resize_token_embeddings`.",
        "output_loading_info": "Missing weights are an error, and unused ones are logged. Leave it out.",
        "force_download": "The hub is always asked for its newest files. To replace damaged ones, delete the cache.",
        "proxies mirror": "Set HTTPS_PROXY or HF_ENDPOINT in the environment.",
    },
    allowed={name: ["auto", "float32"] for name in ("dtype", "torch_dtype")},
)

SAVE_PRETRAINED = Lacking(
    harmless="safe_serialization max_shard_size save_peft_format save_original_format token",
    refused={
        "state_dict save_function variant distributed_checkpoint": "The model saves its own weights. Leave it out.",
        "is_main_process": "Call it on the first rank only, or use the trainer's `save_model`.",
        "push_to_hub": "Use the trainer's `push_to_hub`.",
    },
    allowed={"is_main_process": [True]},
)

FORWARD = Lacking(
    harmless="decoder_attention_mask token_type_ids num_items_in_batch return_dict use_cache",
    refused={
        "output_hidden_states output_attentions encoder_outputs inputs_embeds decoder_inputs_embeds": _LIBRARY_MODEL,
        "past_key_values cache cache_position head_mask decoder_head_mask cross_attn_head_mask": _LIBRARY_MODEL,
    },
)
