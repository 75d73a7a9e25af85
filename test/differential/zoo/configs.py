"""Shrinks a configuration of transformers, by the names that its settings have across the library."""

import re
from dataclasses import dataclass
from typing import Any

VOCABULARY = 160
FIRST_SPECIAL_TOKEN = 100

DEPTH = re.compile(
    r"^(?!.*(kv_shared|dense|nextn|mtp|window|hash|no_rope|adapter))((.*_)?layers|n_layer|depth|num_blocks|resampler_depth)$"
)
WIDTH = re.compile(
    r"(hidden_size|hidden_dim|embed_dim|embedding_size|d_model|projection_dim|output_dim|hidden_size_global)$"
    r"|^(n_embd|dim|emb_dim|embedding_dim|d_embed|word_embed_proj_dim|width|projection_size)$"
)
INNER_WIDTH = re.compile(
    r"intermediate_(size|dim)|ffn_dim|ffn_hidden_size|mlp_dim|feedforward|feed_forward|^(d_ff|dff|[nd]_inner)$"
)
HEADS = re.compile(r"attention_heads$|^((en|de)coder_)?(num_heads|n_heads?)$")
SHARED_HEADS = re.compile(r"key_value_heads$|kv_heads$|kv_n_heads")
HEAD_WIDTH = re.compile(r"^(head_dim|d_kv|d_head|dim_head|kv_channels)$")
# Settings by which a later layer differs from the first.
PERIODS = {
    "attn_layer_period": 2, "attn_layer_offset": 1, "expert_layer_period": 2, "expert_layer_offset": 1,
    "first_k_dense_replace": 1, "num_dense_layers": 1, "moe_layer_start_index": 1, "moe_layer_end_index": 1,
    "encoder_sparse_step": 2, "decoder_sparse_step": 2, "cross_layer_interval": 2, "num_hash_layers": 1,
}  # fmt: skip
CAPS = {
    r"vocab_size|hash_byte_group_vocab": VOCABULARY,
    r"^(num_|n_|moe_num_)(local_|routed_)?experts$|^zero_expert_num$": 4,
    r"experts_per_tok|^(moe_topk|moe_k|top_k_experts|moe_top_k)$": 2,
    r"^(n_group|topk_group)$": 1,
    r"^(index_kpool|[HL]_cycles|num_layers_per_stack)$": 2,
    r"^(max_position_embeddings|n_positions|max_seq_len)$": 512,
    r"^(sliding_window|attention_chunk_size|attention_window|index_topk)$": 8,
    r"^(num_queries|mamba_chunk_size|mamba_d_state|state_size|ssm_state_size)$": 8,
    r"lora_rank$": 32,
    r"^(num_filters|d_latents|num_latents)$": 8,
    r"^(num_kv_shared_layers|num_nextn_predict_layers)$": 0,
    r"^(num_codebooks|hc_sinkhorn_iters|mm_tokens_per_image)$": 4,
}
# What a checkpoint would set, and the defaults leave out.
UNSET = {
    "image_token_index": VOCABULARY - 1, "vocabulary_map": {"<image>": VOCABULARY - 1}, "vocab_size": VOCABULARY,
    "num_experts_per_tok": 2, "n_routed_experts": 4, "n_shared_experts": 1, "num_experts": 4, "top_k_experts": 2,
    "moe_intermediate_size": 32, "default_language": "en_XX",
}  # fmt: skip
# Settings that name layers by number.
LAYER_NUMBERS = re.compile(
    r"_indexes$|_layer_(indices|ids)$|^(moe_layers|cross_attention_layers|full_attn_idxs|intermediate_layers_indices|feature_layers?)$"
)


@dataclass
class Scale:
    """None keeps a size. Smaller ones break more of the relations between settings that a model assumes."""

    width: int | None
    heads: int | None
    depth: int | None
    image: int | None


SCALES = [
    Scale(64, 2, 1, 4),
    Scale(256, 2, 1, 8),
    Scale(256, 4, 2, None),
    Scale(None, None, 2, None),
    Scale(64, 2, None, 4),
]


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def _cut_depth(settings: dict[str, Any], depth: int) -> None:
    """Keeps the first layer of each kind."""
    if periods := [
        name for name in PERIODS if _is_count(settings.get(name)) and settings[name] > (name.endswith("step"))
    ]:
        settings.update({name: PERIODS[name] for name in periods})
        depth = 2
    for name, stages in settings.items():
        if re.search(
            r"depths$|^(depth|block_sizes|blocks_per_stage|num_block_repeats|stage_numb_of_layers)$", name
        ) and isinstance(stages, list | tuple):
            settings[name] = [min(count, 1 + (place == 0)) for place, count in enumerate(stages)]
    counts = {name: value for name, value in settings.items() if DEPTH.search(name) and _is_count(value)}
    if "depths" in settings:
        counts.pop("num_layers", None)  # of stages
    for count in set(counts.values()):
        lists = {n: v for n, v in settings.items() if isinstance(v, list | tuple) and len(v) == count and count > 4}
        lists = {name: value for name, value in lists.items() if not LAYER_NUMBERS.search(name)}
        kinds = [repr([values[layer] for values in lists.values()]) for layer in range(count)]
        kept = sorted({kinds.index(kind) for kind in kinds} | set(range(min(depth, count))))[:4]
        settings.update({name: [values[layer] for layer in kept] for name, values in lists.items()})
        if by_layer := settings.get("per_layer_config"):
            by_layer = {int(layer): value for layer, value in by_layer.items()}
            settings["per_layer_config"] = {new: by_layer[old] for new, old in enumerate(kept) if old in by_layer}
        if isinstance(settings.get("out_indices"), list) and "depths" not in settings:
            settings.update(out_features=None, out_indices=[len(kept)])
        numbered = [n for n, v in settings.items() if LAYER_NUMBERS.search(n) and isinstance(v, list | tuple) and v]
        new_count = max(len(kept), 2 if numbered and not lists else 0)
        settings.update({name: min(new_count, count) for name, value in counts.items() if value == count})
        settings.update({name: [new_count - 1] for name in numbered})


def _narrow(settings: dict[str, Any], scale: Scale, tokens: dict[int, int]) -> None:
    old = dict(settings)
    most_heads = max((value for name, value in old.items() if HEADS.search(name) and _is_count(value)), default=0)
    has_stages = any(isinstance(old.get(name), list) for name in ("depths", "num_heads", "hidden_sizes", "strides"))

    def token(value: Any) -> Any:
        is_large = _is_count(value) and value >= FIRST_SPECIAL_TOKEN
        return tokens.setdefault(value, FIRST_SPECIAL_TOKEN + len(tokens)) if is_large else value

    for name, value in old.items():
        if re.search(r"token_(id|ids|index)$", name):
            settings[name] = [token(one) for one in value] if isinstance(value, list) else token(value)
            continue
        if isinstance(value, list | tuple) and name == "conv_dim":
            settings[name] = [32] * len(value)
        if not _is_count(value):
            continue
        caps = [cap for pattern, cap in CAPS.items() if re.search(pattern, name)]
        if INNER_WIDTH.search(name):
            caps.append(96)
        elif scale.width and scale.heads and not has_stages:
            caps += [scale.width] * bool(WIDTH.search(name)) + [scale.heads] * bool(HEADS.search(name))
            caps += [1 if value < most_heads else scale.heads] * bool(SHARED_HEADS.search(name))
            if HEAD_WIDTH.search(name) and not ("qk_rope_head_dim" in old and value == old["qk_rope_head_dim"]):
                settings[name] = value = scale.width // scale.heads
            if name in ("mamba_n_heads", "mamba_num_heads", "n_mamba_heads"):
                caps.append(4)
            if name == "mamba_d_head":
                settings[name] = value = "auto"
            if name == "rotary_dim":
                caps.append(16)
        if name == "image_size" and scale.image and _is_count(old.get("patch_size")):
            caps.append(64 if has_stages else scale.image * old["patch_size"])
        elif name == "image_size" and scale.image and "patch_size" not in old:
            caps.append(64)
        settings[name] = min([value, *caps]) if _is_count(value) else value


def shrunken(settings: dict[str, Any], scale: Scale, tokens: dict[int, int]) -> dict[str, Any]:
    """`tokens` gives each special token the same new number in every part."""
    parts = {
        n: shrunken(v, scale, tokens)
        for n, v in settings.items()
        if isinstance(v, dict) and n.endswith(("config", "encoder", "decoder"))
    }
    settings = settings | parts
    if scale.depth:
        _cut_depth(settings, scale.depth)
    _narrow(settings, scale, tokens)
    settings.update({name: value for name, value in UNSET.items() if settings.get(name, 0) is None})
    if settings.get("head_dim", 0) is None and _is_count(settings.get("num_attention_heads")):
        settings["head_dim"] = settings["hidden_size"] // settings["num_attention_heads"]
    if {"expand", "head_dim", "num_heads", "n_groups"} <= settings.keys():  # a state space model's heads are wider
        settings.update(num_heads=settings["hidden_size"] * settings["expand"] // settings["head_dim"], n_groups=1)
    if "mamba_num_heads" in settings and "n_groups" in settings:
        settings["n_groups"] = 1
    if settings.get("num_key_value_heads", 0) is None:
        settings["num_key_value_heads"] = settings["num_attention_heads"]
    if "conv_L_cache" in settings:  # its defaults have no convolution
        settings.update(layer_types=["conv", "full_attention"], num_hidden_layers=2)
    for name in ("_name_or_path", "output_attentions", "attention_head_dim"):  # refused by some parts, or derived
        settings.pop(name, None)
    if "use_cache" in settings:
        settings["use_cache"] = False
    return settings
