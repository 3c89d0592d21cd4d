"""Very small random models of current architectures, saved as their makers publish them."""

import functools
import json
import string
import tempfile
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models

from tests.lm.doubles import FOLDER, SHAPE

LETTERS = string.ascii_letters + string.digits + " .,$\n"
SIZE = len(LETTERS) + 3
WINDOW = 100  # beyond the probe at load, as a real model's is
TEXT = SHAPE | {"vocab_size": SIZE, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
SLIDING = TEXT | {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
CAPPED = SLIDING | {"final_logit_softcapping": 2.0}
EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 1}
PER_LAYER = {"vocab_size_per_layer_input": SIZE, "hidden_size_per_layer_input": 4}
EYES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
PICTURES = EYES | {"image_size": 8, "patch_size": 4}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "factor": 4.0}
MAMBA = {"mamba_d_ssm": 16, "mamba_n_heads": 2, "mamba_d_head": 8, "mamba_d_state": 4, "mamba_chunk_size": 32}
DELTA = {
    "layer_types": ["linear_attention", "full_attention"],
    **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 1),
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 8),
}
FLAT = {
    "llama": TEXT,
    "qwen2": TEXT,
    "qwen3": TEXT,
    "qwen3_moe": TEXT | {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 8},
    "mistral": TEXT | {"sliding_window": WINDOW},
    "gemma2": CAPPED,
    "gemma3_text": CAPPED,
    "olmo3": SLIDING,
    "cohere2": SLIDING | {"logit_scale": 0.5},
    "granite": TEXT | {"logits_scaling": 3.0},
    "gpt_oss": SLIDING | EXPERTS,
    "smollm3": TEXT | {"no_rope_layers": [1, 0]},
    "phi3": TEXT | {"original_max_position_embeddings": WINDOW, "rope_parameters": LONG_ROPE},
    "falcon_h1": TEXT | MAMBA | {"lm_head_multiplier": 0.4},
    "lfm2": TEXT | {"layer_types": ["conv", "full_attention"]},
}
NESTED = {
    "gemma3": {"text_config": SLIDING, "vision_config": PICTURES, "mm_tokens_per_image": 4},
    "gemma4": {"text_config": CAPPED | PER_LAYER | {"global_head_dim": 8}},
    "gemma3n": {
        "text_config": CAPPED
        | PER_LAYER
        | {"num_hidden_layers": 4, "layer_types": SLIDING["layer_types"] * 2, "num_kv_shared_layers": 2}
        | {"laurel_rank": 2, "altup_num_inputs": 2, "activation_sparsity_pattern": [0.0] * 4}
    },
    "llama4": {
        "text_config": TEXT
        | EXPERTS
        | {"intermediate_size_mlp": 32, "no_rope_layers": [1, 0]}
        | {"attention_chunk_size": WINDOW, "floor_scale": WINDOW},
        "vision_config": PICTURES
        | {"vision_output_dim": 8, "projector_input_dim": 8, "projector_output_dim": 8},
    },
    "mistral3": {
        "text_config": TEXT | {"model_type": "mistral", "sliding_window": None},
        "vision_config": PICTURES | {"model_type": "pixtral", "head_dim": 8},
    },
    "qwen3_5": {
        "text_config": TEXT | DELTA,
        "vision_config": {
            "depth": 1,
            "hidden_size": 8,
            "intermediate_size": 8,
            "num_heads": 1,
            "out_hidden_size": 16,
        },
    },
}
ARCHITECTURES = FLAT | NESTED


@functools.cache
def published(kind):
    """The model's folder, and the network that was saved there."""
    folder = Path(tempfile.mkdtemp(dir=FOLDER.name), kind)
    config = transformers.AutoConfig.for_model(kind, **json.loads(json.dumps(ARCHITECTURES[kind])))
    torch.manual_seed(0)
    if kind == "gemma3n":  # its eyes need timm, so the text model's weights are put where the whole has them
        network = transformers.AutoModelForCausalLM.from_config(config.text_config)
    elif kind in NESTED:
        network = transformers.AutoModelForImageTextToText.from_config(config)
    else:
        network = transformers.AutoModelForCausalLM.from_config(config)
    for name, weight in network.named_parameters():  # a nested model ignores initializer_range
        if weight.ndim > 1 and "conv" not in name:
            weight.data.normal_(0, 0.3)
    network.save_pretrained(folder)
    if kind == "gemma3n":
        config.save_pretrained(folder)
        saved = load_file(folder / "model.safetensors")
        nested = {
            f"model.language_model.{name.rpartition('model.')[2]}": each for name, each in saved.items()
        }
        save_file(nested | {"model.vision_tower.stem": torch.zeros(1)}, folder / "model.safetensors")
    tokenizer = Tokenizer(models.BPE({token: id for id, token in enumerate(["<s>", *LETTERS])}, []))
    tokenizer.decoder = decoders.Fuse()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<s>").save_pretrained(folder)
    return str(folder), network.eval()
