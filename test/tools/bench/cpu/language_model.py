"""SmolLM2-135M in PyTorch, as a .pt2 archive with a static cache, and as a GGUF file with the same weights."""

import argparse
from pathlib import Path

import gguf
import torch
import transformers
from torch import Tensor, nn
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLE_TOKENS = 4


def pretrained(dtype: torch.dtype = torch.float32) -> nn.Module:
    transformers.logging.disable_progress_bar()
    return transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=dtype).eval().requires_grad_(False)


def prose(count: int) -> list[int]:
    """Tokens of English that every Python has. On random ones, a wrong attention would change the result less."""
    return transformers.AutoTokenizer.from_pretrained(NAME).encode(argparse.__doc__)[:count]


class NextLogits(nn.Module):
    def __init__(self, network: nn.Module, slots: int) -> None:
        super().__init__()
        network.generation_config = transformers.GenerationConfig(use_cache=True, cache_implementation="static")
        self.cached = TorchExportableModuleWithStaticCache(network, batch_size=1, max_cache_len=slots)

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        return self.cached(input_ids=tokens[None], cache_position=positions)[0, -1].float()


def write_archive(path: Path, dtype: torch.dtype, slots: int) -> None:
    free = {0: torch.export.Dim("length", min=1, max=slots - 1)}
    example = torch.ones(EXAMPLE_TOKENS, dtype=torch.long), torch.arange(EXAMPLE_TOKENS)
    program = torch.export.export(NextLogits(pretrained(dtype), slots), example, dynamic_shapes=(free, free))
    torch.export.save(program, path)


def rotary_pairs_adjacent(weight: Tensor, head_size: int) -> Tensor:
    """transformers rotates row k of a head with row k + head_size / 2, and llama.cpp row 2k with row 2k + 1."""
    first, second = weight.view(-1, head_size, weight.shape[1]).chunk(2, dim=1)
    return torch.stack([first, second], dim=2).view_as(weight)


def write_gguf(path: Path) -> None:
    network = pretrained()
    config, keys = network.config, gguf.Keys
    counts = {
        keys.LLM.BLOCK_COUNT: config.num_hidden_layers,
        keys.LLM.CONTEXT_LENGTH: config.max_position_embeddings,
        keys.LLM.EMBEDDING_LENGTH: config.hidden_size,
        keys.LLM.FEED_FORWARD_LENGTH: config.intermediate_size,
        keys.LLM.VOCAB_SIZE: config.vocab_size,
        keys.Attention.HEAD_COUNT: config.num_attention_heads,
        keys.Attention.HEAD_COUNT_KV: config.num_key_value_heads,
    }
    file = gguf.GGUFWriter(path, arch="llama")
    for key, count in counts.items():
        file.add_uint32(key.format(arch=file.arch), count)
    file.add_rope_freq_base(config.rope_parameters["rope_theta"])
    file.add_layer_norm_rms_eps(config.rms_norm_eps)
    file.add_tokenizer_model("none")  # it is given tokens

    their_names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in network.named_parameters():
        layer = name.removesuffix(".weight")
        if layer.endswith(("q_proj", "k_proj")):
            weight = rotary_pairs_adjacent(weight, config.head_dim)
        file.add_tensor(f"{their_names[layer]}.weight", weight.numpy())
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()
