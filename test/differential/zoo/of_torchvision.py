"""One architecture for each family of torchvision."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import torchvision

from zoo.networks import Call, CallByPlace, Maker, build

VERSION = torchvision.__version__
IMAGES = (2, 3, 64, 64)
CLASSES = {"num_classes": 10}
BACKBONE = {"num_classes": 4, "weights_backbone": None}
DETECTOR = BACKBONE | {"min_size": 64, "max_size": 64}
PROPOSALS = DETECTOR | {"rpn_post_nms_top_n_test": 8, "box_detections_per_img": 4}

# The smallest variant of each family, its settings, and the shapes of its inputs.
FAMILIES: dict[str, tuple[dict[str, Any], list[tuple[int, ...]]]] = {
    **dict.fromkeys(
        "alexnet convnext_tiny densenet121 efficientnet_b0 mnasnet0_5 mobilenet_v2 mobilenet_v3_small regnet_y_400mf "
        "resnet18 shufflenet_v2_x0_5 squeezenet1_1 swin_t swin_v2_t".split(),
        (CLASSES, [IMAGES]),
    ),
    "vgg11_bn": (CLASSES, [IMAGES]),
    "googlenet": (CLASSES | {"init_weights": False, "aux_logits": False}, [IMAGES]),
    "inception_v3": (CLASSES | {"init_weights": False, "aux_logits": False}, [(1, 3, 96, 96)]),
    "maxvit_t": (CLASSES, [(1, 3, 224, 224)]),
    "vit_b_16": (CLASSES | {"image_size": 64}, [IMAGES]),
    **dict.fromkeys(
        ["deeplabv3_mobilenet_v3_large", "fcn_resnet50", "lraspp_mobilenet_v3_large"], (BACKBONE, [IMAGES])
    ),
    **dict.fromkeys(
        ["fasterrcnn_mobilenet_v3_large_320_fpn", "keypointrcnn_resnet50_fpn", "maskrcnn_resnet50_fpn"],
        (PROPOSALS, [(1, 3, 64, 64)]),
    ),
    **dict.fromkeys(["fcos_resnet50_fpn", "retinanet_resnet50_fpn"], (DETECTOR, [(1, 3, 64, 64)])),
    **dict.fromkeys(["ssd300_vgg16", "ssdlite320_mobilenet_v3_large"], (BACKBONE, [(1, 3, 64, 64)])),
    **dict.fromkeys(["r3d_18", "swin3d_t"], (CLASSES, [(1, 3, 4, 32, 32)])),
    "s3d": (CLASSES, [(1, 3, 16, 224, 224)]),
    "mvit_v2_s": (CLASSES, [(1, 3, 16, 224, 224)]),
    "raft_small": ({}, [(1, 3, 128, 128)] * 2),
}


def names() -> list[str]:
    return list(FAMILIES)


def _calls(variant: str, drop_repeats: bool) -> Iterator[Call]:
    settings, shapes = FAMILIES[variant]
    network = build(partial(torchvision.models.get_model, variant, **settings), drop_repeats)
    constants = {"num_flow_updates": 2} if hasattr(network, "update_block") else {}
    yield CallByPlace(network, lambda: {f"x{k}": torch.randn(shape) for k, shape in enumerate(shapes)}, **constants)


def makers(variant: str) -> list[Maker]:
    return [partial(_calls, variant, drop_repeats) for drop_repeats in (True, False)]
