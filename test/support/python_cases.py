"""Small modules for the tests of fxc.export. Needs PyTorch."""

import fxc
from torch import nn


class Net(nn.Module):
    """`function` takes the module and its input."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def export_and_load(folder, module, example, **options):
    archive = fxc.export(module, example, folder / "model.pt2", **options)
    return fxc.load(fxc.compile(archive, folder / "model.so", target="cpu", cpu="native"), threads=1)
