"""Six more f32 workloads, whose time goes elsewhere than into large matmuls."""

from collections.abc import Callable
from itertools import pairwise

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional
from workloads import Workload


class ShiftedWindows(nn.Module):
    """Swin's attention: small heads over 7 x 7 windows, with a learned bias and a mask of -100 between regions."""

    regions: Tensor

    def __init__(self, width: int, heads: int, windows: int) -> None:
        super().__init__()
        self.heads, self.project, self.combine = heads, nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.position_bias = nn.Parameter(0.1 * torch.randn(heads, 49, 49))
        region = torch.arange(49) >= 7 * (torch.arange(windows)[:, None] % 7)
        self.register_buffer("regions", torch.where(region[:, None, :, None] == region[:, None, None], 0.0, -100.0))

    def forward(self, x: Tensor) -> Tensor:
        windows, tokens, _ = x.shape
        query, key, value = self.project(x).view(windows, tokens, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        scores = query @ key.transpose(2, 3) * query.shape[-1] ** -0.5 + self.position_bias + self.regions
        return x + self.combine((scores.softmax(-1) @ value).transpose(1, 2).flatten(2))


def convolutions(*widths: int) -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [nn.Conv2d(before, after, 3, padding=1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers)


class Segmenter(nn.Module):
    """A U-Net that halves the image once for each width after the first."""

    def __init__(self, widths: tuple[int, ...], classes: int) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(convolutions(a, b, b) for a, b in pairwise((3, *widths)))
        self.enlargers = nn.ModuleList(nn.ConvTranspose2d(a, b, 2, stride=2) for a, b in pairwise(widths[::-1]))
        self.decoders = nn.ModuleList(convolutions(2 * width, width, width) for width in widths[-2::-1])
        self.classify = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        levels: list[Tensor] = []
        for encoder in self.encoders:
            levels.append(encoder(functional.max_pool2d(levels[-1], 2) if levels else x))
        x = levels.pop()
        for enlarger, decoder in zip(self.enlargers, self.decoders, strict=True):
            x = decoder(torch.cat([enlarger(x), levels.pop()], dim=1))
        return self.classify(x)


class DilatedResidual(nn.Module):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.spread = nn.Conv1d(width, width, 5, padding=2 * dilation, dilation=dilation)
        self.mix = nn.Conv1d(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.mix(functional.leaky_relu(self.spread(functional.leaky_relu(x, 0.2)), 0.2))


def vocoder(bands: int, width: int, factors: tuple[int, ...]) -> nn.Module:
    """In the manner of MelGAN: each transposed convolution lengthens the signal and halves its channels."""
    network = nn.Sequential(nn.Conv1d(bands, width, 5, padding=2))
    for factor in factors:
        network.append(nn.LeakyReLU(0.2))
        network.append(nn.ConvTranspose1d(width, width // 2, 2 * factor, stride=factor, padding=factor // 2))
        width //= 2
        network.extend(DilatedResidual(width, 3**power) for power in range(3))
    return network.extend([nn.LeakyReLU(0.2), nn.Conv1d(width, 1, 5, padding=2), nn.Tanh()])


def descending(rows: Tensor) -> Tensor:
    """ONNX sorts with a TopK of everything, and ONNX Runtime refuses the length that a traced sort computes for it."""
    if torch.onnx.is_in_onnx_export():
        return rows.topk(int(rows.shape[1])).values
    return rows.sort(descending=True).values


class TopP(nn.Module):
    """The distribution that nucleus sampling draws from, in sorted order. It fades out at the cut, since a step there
    would turn on how each contender rounds its running sum."""

    def forward(self, logits: Tensor) -> Tensor:
        ranked = descending(torch.softmax(logits / 0.8, dim=1))
        kept = ranked * ((0.95 - (ranked.cumsum(1) - ranked)) * 100).clamp(0, 1)
        return kept / kept.sum(1, keepdim=True)


class GraphConvolutions(nn.Module):
    """Each layer sums the weighted features of a node's neighbours, and adds the node's own."""

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(layers))

    def forward(self, nodes: Tensor, edges: Tensor, weights: Tensor) -> Tensor:
        receivers = edges[1].unsqueeze(1).expand(-1, nodes.shape[1])
        for layer in self.layers:
            sent = nodes.index_select(0, edges[0]) * weights.unsqueeze(1)
            nodes = torch.relu(layer(nodes.scatter_add(0, receivers, sent)))
        return nodes


def random_graph(nodes: int, edges: int, width: int) -> tuple[Tensor, ...]:
    return torch.randn(nodes, width), torch.randint(nodes, (2, edges)), torch.rand(edges)


WIDE_WORKLOADS: dict[str, Callable[[], Workload]] = {
    "shifted_windows": lambda: Workload(ShiftedWindows(96, 3, 128), (torch.randn(128, 49, 96),)),
    "unet": lambda: Workload(Segmenter((16, 32, 64), 4), (torch.randn(1, 3, 320, 320),)),
    "vocoder": lambda: Workload(vocoder(80, 256, (8, 4, 2)), (torch.randn(1, 80, 200),)),
    "mobilenet_v2_batch": lambda: Workload(torchvision.models.mobilenet_v2(), (torch.randn(8, 3, 224, 224),)),
    "top_p": lambda: Workload(TopP(), (2 * torch.randn(8, 128_256),)),
    "message_passing": lambda: Workload(GraphConvolutions(64, 2), random_graph(15_000, 120_000, 64)),
}
