"""Prints the backward pass of a stack of linear layers, in which each weight's gradient is averaged over the ranks."""

from graphs import Node, graph, node

LAYERS, BATCH, WIDTH = 8, 256, 1024

inputs = {"gradient_0": f"f32[{BATCH}, {WIDTH}]", "x": f"f32[{BATCH}, {WIDTH}]", "w": f"f32[{WIDTH}, {WIDTH}]"}
steps: list[str | Node] = []
for k in range(LAYERS):
    steps += [
        f"turned_{k} = t gradient_{k}",
        f"own_{k} = mm turned_{k}, x",
        node(f"mean_{k}", "all_reduce", f"own_{k}", "avg", '"0"') | {"target": "_c10d_functional.all_reduce"},
        f"gradient_{k + 1} = mm gradient_{k}, w",
    ]
print(graph(inputs, *steps, outputs=[*(f"mean_{k}" for k in range(LAYERS)), f"gradient_{LAYERS}"]))
