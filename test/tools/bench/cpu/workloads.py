"""Full-size f32 workloads: five bound by arithmetic, and five that are small or bound by memory.

Each imports its own packages, since the GPU bundle runs on machines that have only PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

import torch
from torch import Tensor, nn


@dataclass
class Workload:
    module: nn.Module
    timed: tuple[Tensor, ...]
    example: tuple[Tensor, ...] | None = None  # when sizes are free: what export sees
    free: tuple[int, ...] = ()  # dimensions of every input


class ResidualBlock(nn.Module):
    def __init__(self, width: int, wide: int) -> None:
        super().__init__()
        self.inward = nn.Linear(width, width)
        self.outward = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, wide, bias=False))

    def forward(self, x: Tensor, skipped: Tensor) -> Tensor:
        return self.outward(skipped + self.inward(x))


class BiasedSoftmax(nn.Module):
    def forward(self, logits: Tensor, bias: Tensor) -> Tensor:
        return torch.softmax(bias + logits * 0.125, dim=-1)


class SpeechDecoder(nn.Module):
    """Two LSTM cells around location-sensitive attention, unrolled over the frames."""

    def __init__(self, width: int, bands: int) -> None:
        super().__init__()
        self.inward, self.outward = nn.Linear(bands, width), nn.Linear(2 * width, bands)
        self.cells = nn.ModuleList(nn.LSTMCell(2 * width, width) for _ in range(2))
        self.ask, self.score, self.locate = nn.Linear(width, width), nn.Linear(width, 1), nn.Conv1d(2, width, 3, 1, 1)

    def forward(self, frames: Tensor, text: Tensor) -> Tensor:
        read = torch.zeros_like(text[:, 0])
        lower = upper = (read, read)
        focus = covered = torch.zeros_like(text[:, :, 0])
        spoken = []
        for frame in frames:
            lower = self.cells[0](torch.cat([torch.relu(self.inward(frame)), read], 1), lower)
            clues = text + self.ask(lower[0])[:, None] + self.locate(torch.stack([focus, covered], 1)).transpose(1, 2)
            focus = torch.softmax(self.score(clues.tanh())[..., 0], 1)
            covered, read = covered + focus, (focus[:, None] @ text)[:, 0]
            upper = self.cells[1](torch.cat([lower[0], read], 1), upper)
            spoken.append(self.outward(torch.cat([upper[0], read], 1)))
        return torch.stack(spoken)


class FirstResult(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return self.network(tokens, attention_mask=mask)[0]


def sentences(batch: int, length: int) -> tuple[Tensor, ...]:
    return torch.randint(1000, (batch, length)), torch.ones(batch, length, dtype=torch.long)


def bert(width: int, layers: int) -> nn.Module:
    import transformers

    config = transformers.BertConfig(hidden_size=width, intermediate_size=4 * width, num_hidden_layers=layers)
    return FirstResult(transformers.BertModel(config))


def small_llama() -> nn.Module:
    import transformers

    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    config = transformers.LlamaConfig(
        vocab_size=8192, hidden_size=576, intermediate_size=1536, num_hidden_layers=12, use_cache=False, **heads
    )
    return FirstResult(transformers.LlamaForCausalLM(config))


def on_an_image(module: nn.Module) -> Workload:
    return Workload(module, (torch.randn(1, 3, 224, 224),))


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "bert_base": lambda: Workload(bert(768, 12), sentences(1, 128)),
    "minilm": lambda: Workload(bert(384, 6), sentences(4, 50), sentences(2, 12), free=(0, 1)),
    "vit_tiny": lambda: on_an_image(import_module("timm").create_model("vit_tiny_patch16_224")),
    "resnet18": lambda: on_an_image(import_module("torchvision.models").resnet18()),
    "residual_block": lambda: Workload(ResidualBlock(768, 2048), tuple(torch.randn(2, 8, 64, 768))),
    "mobilenet_v3": lambda: on_an_image(import_module("torchvision.models").mobilenet_v3_small()),
    "llama_one_token": lambda: Workload(small_llama(), sentences(1, 1)),
    "speech_decoder": lambda: Workload(SpeechDecoder(128, 8), (torch.randn(20, 1, 8), torch.randn(1, 50, 128))),
    "biased_softmax": lambda: Workload(BiasedSoftmax(), (torch.randn(12, 512, 512), torch.randn(512, 512))),
    "group_norm_silu": lambda: Workload(
        nn.Sequential(nn.GroupNorm(32, 512), nn.SiLU()),
        (torch.randn(1, 512, 32, 32),),
        (torch.randn(2, 512, 8, 8),),
        free=(0, 2, 3),
    ),
}
