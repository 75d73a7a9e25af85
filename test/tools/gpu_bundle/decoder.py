"""A Llama-style language model with a static cache, in PyTorch alone. By default it has SmolLM2-135M's sizes."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_HEAD, _GROUP = 64, 3  # the width of a head, and the heads that share keys and values


class _Layer(nn.Module):
    def __init__(self, width: int, slots: int) -> None:
        super().__init__()
        shared, hidden = width // _GROUP, width * 8 // 3
        self.norms = nn.ModuleList(nn.RMSNorm(width, 1e-5) for _ in range(2))
        self.projections = nn.ModuleList(nn.Linear(width, size, bias=False) for size in (width, shared, shared))
        self.joined, self.gate, self.up = (nn.Linear(width, size, bias=False) for size in (width, hidden, hidden))
        self.down = nn.Linear(hidden, width, bias=False)
        self.keys, self.values = (nn.Buffer(torch.zeros(1, shared // _HEAD, slots, _HEAD)) for _ in range(2))

    def forward(self, x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, visible: Tensor) -> Tensor:
        def rotated(heads: Tensor) -> Tensor:
            first, second = heads.chunk(2, -1)
            return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

        normal = self.norms[0](x)
        q, k, v = (project(normal).unflatten(1, (-1, _HEAD)).transpose(0, 1)[None] for project in self.projections)
        self.keys.index_copy_(2, positions, rotated(k))
        self.values.index_copy_(2, positions, v)
        read = functional.scaled_dot_product_attention(rotated(q), self.keys, self.values, visible, enable_gqa=True)
        x = x + self.joined(read[0].transpose(0, 1).flatten(1))
        normal = self.norms[1](x)
        return x + self.down(functional.silu(self.gate(normal)) * self.up(normal))


class Decoder(nn.Module):
    def __init__(self, vocabulary: int = 49152, width: int = 576, layers: int = 30, slots: int = 2048) -> None:
        super().__init__()
        self.slots, self.embedding, self.norm = slots, nn.Embedding(vocabulary, width), nn.RMSNorm(width, 1e-5)
        nn.init.normal_(self.embedding.weight, std=0.02)  # small beside what the layers add, so that their faults show
        self.layers = nn.ModuleList(_Layer(width, slots) for _ in range(layers))

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """Gives the logits after the last token. What the cache holds past its position is hidden."""
        x, device = self.embedding(tokens), tokens.device
        angles = positions[:, None] * 1e5 ** (torch.arange(0, _HEAD, 2, device=device) / -_HEAD)
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        visible = torch.arange(self.slots, device=device) <= positions[:, None]
        for layer in self.layers:
            x = layer(x, positions, cos, sin, visible)
        return functional.linear(self.norm(x[-1]), self.embedding.weight).float()
