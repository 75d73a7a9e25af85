"""Writes chat.pt2, which takes new tokens and gives the logits of the next, and the tokeniser's three tables."""

import json
import sys
import unicodedata
from pathlib import Path

import fxc
import torch
from byte_tokens import spell, vocabulary_lines
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPACITY = 2048


class LastLogits(nn.Module):
    """The cache is a set of buffers that the graph writes, so it becomes the state of each instance."""

    def __init__(self) -> None:
        super().__init__()
        network = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
        network.generation_config = GenerationConfig(use_cache=True, cache_implementation="static")
        self.cached = TorchExportableModuleWithStaticCache(network, 1, CAPACITY)

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        return self.cached(input_ids=tokens[None], cache_position=positions)[0, -1]


def class_of(character: str) -> str:
    """L for a letter, N for a number, S for white space, and O for any other."""
    category = unicodedata.category(character)[0]
    return category if category in "LN" else "S" if category == "Z" or character in "\t\n\v\f\r\x85" else "O"


if __name__ == "__main__":
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    Path("chat.vocabulary").write_text(vocabulary_lines(tokenizer))
    Path("chat.merges").write_text("".join(f"{spell(left)} {spell(right)}\n" for left, right in merges))
    Path("chat.classes").write_text("".join(class_of(chr(code)) for code in range(sys.maxunicode + 1)) + "\n")

    length = torch.export.Dim("length", min=1, max=CAPACITY - 1)
    example = torch.zeros(8, dtype=torch.int64), torch.arange(8)
    with torch.no_grad():
        fxc.export(LastLogits().eval(), example, "chat.pt2", dynamic_shapes=({0: length}, {0: length}))
