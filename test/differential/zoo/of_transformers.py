"""One architecture for each model type that AutoModel knows."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers import AutoBackbone, AutoConfig, AutoModel, GenerationMixin, PreTrainedModel  # noqa: F401 - load once
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

from zoo.configs import FIRST_SPECIAL_TOKEN, SCALES, Scale, shrunken
from zoo.networks import Call, Maker, build

VERSION = transformers.__version__
LENGTH = 12
Draws = dict[str, Callable[[], Tensor]]
SOUND_MASKS = {"input_features_mask", "feature_attention_mask"}
MEDIA = ("pixel_values", "pixel_values_videos", "input_features", "input_values", "flattened_patches")


def names() -> list[str]:
    return list(MODEL_MAPPING_NAMES)


def _setting(config: Any, *names: str, default: Any = None) -> Any:
    """The first of these that the configuration or one of its parts has."""
    parts = [
        getattr(config, name, None) for name in ("vision_config", "audio_config", "encoder_config", "backbone_config")
    ]
    values = (getattr(part, name, None) for name in names for part in [parts[0], config, *parts[1:]])
    return next((value for value in values if value is not None), default)


def _normal(*shape: int) -> Callable[[], Tensor]:
    return partial(torch.randn, shape)


def _tokens(config: Any, *shape: int) -> Callable[[], Tensor]:
    return partial(torch.randint, 4, min(FIRST_SPECIAL_TOKEN, _setting(config, "vocab_size", default=30)), shape)


def _text(config: Any, batch: int, takes: set[str]) -> Draws:
    """The second sentence is padded."""
    draws = {
        "input_ids": _tokens(config, batch, LENGTH),
        "attention_mask": lambda: (torch.arange(LENGTH) < LENGTH - 3 * torch.arange(batch)[:, None]).long(),
        "bbox": lambda: torch.randint(100, (batch, LENGTH, 4)).sort().values,
    }
    return {name: draw for name, draw in draws.items() if name in takes}


def _images(config: Any, batch: int, takes: set[str]) -> Iterator[Draws]:
    size = _setting(config, "image_size", "img_size", default=64)
    height, width = (
        (size, size)
        if isinstance(size, int)
        else (size["height"], size["width"])
        if isinstance(size, dict)
        else size[-2:]
    )
    channels, patch = _setting(config, "num_channels", default=3), _setting(config, "patch_size")
    frames = _setting(config, "num_frames", "frames_per_clip", default=2)
    name = "pixel_values" if "pixel_values" in takes else "pixel_values_videos"
    if not isinstance(patch, int | list | tuple):
        yield {name: _normal(batch, channels, 64, 64)}
    yield {name: _normal(batch, channels, height, width)}
    yield {name: _normal(batch, frames, channels, height, width)}
    yield {name: _normal(batch, channels, 256, 256)}


def _patches(config: Any, name: str, grid: str) -> Iterator[Draws]:
    patch = _setting(config, "patch_size", default=14)
    for frames in (_setting(config, "temporal_patch_size", default=1), 1):
        yield {name: _normal(16, 3 * frames * patch**2), grid: lambda: torch.tensor([[1, 4, 4]])}
    yield {name: _normal(16, 3, patch, patch), grid: lambda: torch.tensor([[1, 4, 4]])}


def _sounds(config: Any, batch: int, takes: set[str]) -> Iterator[Draws]:
    bins = _setting(
        config,
        "num_mel_bins",
        "feature_projection_input_dim",
        "input_feat_per_channel",
        "input_dim",
        "input_size",
        default=80,
    )
    if "input_values" in takes:
        yield {"input_values": _normal(batch, 4000)}
        yield {"input_values": _normal(batch, 1, 3840)}
        yield {"input_values": _normal(batch, _setting(config, "max_length", default=64), bins)}
    if "input_features" in takes:
        frames = 2 * _setting(config, "max_source_positions", default=32)
        for shape, length in [((bins, frames), frames), ((64, bins), 64)]:
            masks = {name: partial(torch.ones, batch, length, dtype=torch.long) for name in takes & SOUND_MASKS}
            yield {"input_features": _normal(batch, *shape)} | masks


def _series(config: Any, takes: set[str]) -> Iterator[Draws]:
    past = _setting(config, "context_length", default=64) + max(_setting(config, "lags_sequence", default=[0]))
    if "past_time_features" in takes:
        future, features = config.prediction_length, config.num_time_features
        yield {
            "past_values": _normal(2, past),
            "past_time_features": _normal(2, past, features),
            "past_observed_mask": partial(torch.ones, 2, past),
            "future_values": _normal(2, future),
            "future_time_features": _normal(2, future, features),
        }
    elif "freq" in takes:
        padding, frequency = partial(torch.zeros, 2, past), partial(torch.ones, 2, 1, dtype=torch.long)
        yield {"past_values": _normal(2, past), "past_values_padding": padding, "freq": frequency}
    else:
        yield {"past_values": _normal(2, past, _setting(config, "num_input_channels", default=1))}
        yield {"past_values": _normal(2, past)}


def _with_placeholders(network: nn.Module, media: Draws) -> Iterator[Draws]:
    """A language model wants a token in its text for each vector that an image or a sound becomes."""
    is_image = "pixel_values" in media
    token = _setting(network.config, *(f"{'image' if is_image else 'audio'}_token_{end}" for end in ("id", "index")))
    encode = getattr(network, "get_image_features" if is_image else "get_audio_features", None)
    if token is None or encode is None:
        return
    try:
        vectors = encode(**{name: draw() for name, draw in media.items()}, return_dict=True).pooler_output
        count = sum(part[..., 0].numel() for part in vectors)
    except Exception:  # not the shape that it takes
        return
    words = _tokens(network.config, 1, 6)
    yield media | {"input_ids": lambda: torch.cat([words(), torch.full((1, count), token), words()], 1)}


def _inputs(network: nn.Module, takes: set[str]) -> Iterator[Draws]:
    """Guesses, the fullest first."""
    config = network.config
    media: list[Draws] = []
    if grid := next((name for name in ("grid_thw", "image_grid_thw") if name in takes), None):
        if "input_ids" not in takes:  # with text, export cannot trace these: they read the grid's values
            media += _patches(config, "pixel_values" if "pixel_values" in takes else "hidden_states", grid)
    elif takes & {"pixel_values", "pixel_values_videos"}:
        media += _images(config, 1, takes)
    media += _sounds(config, 1, takes)
    if "past_values" in takes:
        media += _series(config, takes)
    decoder = {"decoder_input_ids": _tokens(config, 1, 5)} if "decoder_input_ids" in takes else {}
    for medium in media:
        if "input_ids" in takes:
            yield from _with_placeholders(network, medium)
            if _setting(config, "image_token_id", "audio_token_id") is None:
                yield medium | _text(config, 1, takes) | decoder
        else:
            yield medium | decoder
    if "input_ids" in takes:
        yield _text(config, 2, takes) | {name: _tokens(config, 2, 5) for name in decoder}
        yield {"input_ids": _tokens(config, 2, LENGTH)} | {name: _tokens(config, 2, 5) for name in decoder}
        if codebooks := _setting(config, "num_codebooks"):
            yield {"input_ids": _tokens(config, 2, LENGTH, codebooks)}
    elif "inputs_embeds" in takes:
        yield {"inputs_embeds": _normal(2, LENGTH, config.hidden_size)}
    elif "query_embeds" in takes:
        states = _normal(2, LENGTH, config.encoder_hidden_size)
        yield {"query_embeds": _normal(2, 5, config.hidden_size), "encoder_hidden_states": states}


def _rarer_inputs(network: nn.Module, takes: set[str]) -> Iterator[Draws]:
    """Last guesses, for the arguments that few models have."""
    config = network.config
    if "returns_to_go" in takes:
        widths = {"states": config.state_dim, "actions": config.act_dim, "rewards": 1, "returns_to_go": 1}
        steps = {"timesteps": partial(torch.randint, 9, (2, 4))}
        yield {name: _normal(2, 4, width) for name, width in widths.items()} | steps
    if "visual_feats" in takes:
        regions = {"visual_feats": _normal(2, 5, config.visual_feat_dim), "visual_pos": _normal(2, 5, 4)}
        yield _text(config, 2, takes) | regions
    if "noise" in takes:
        yield next(_images(config, 1, takes)) | {"noise": _normal(1, (config.image_size // config.patch_size) ** 2)}
    if "noise_sequence" in takes:
        noise = _normal(1, 8, config.model_in_channels)
        yield {"input_features": _normal(1, 8, config.num_mel_bins), "noise_sequence": noise}
    if "task_inputs" in takes:
        yield next(_images(config, 1, takes)) | {"task_inputs": _normal(1, config.task_seq_len)}
    if "spatial_shapes" in takes:
        yield _text(config, 1, takes) | {
            "pixel_values": _normal(1, 16, 3 * _setting(config, "patch_size") ** 2),
            "pixel_attention_mask": partial(torch.ones, 1, 16, dtype=torch.long),
            "spatial_shapes": lambda: torch.tensor([[4, 4]]),
        }
    first = next((module for module in network.modules() if isinstance(module, nn.Linear)), None)
    if "input_features" in takes and first:
        masks = {name: partial(torch.ones, 1, 64, dtype=torch.long) for name in takes & SOUND_MASKS}
        yield {"input_features": _normal(1, 64, first.in_features)} | masks


def _calls(kind: str, scale: Scale) -> Iterator[Call]:
    usual = AutoConfig.for_model(kind)
    if getattr(usual, "prediction_length", 0) is None:
        usual = AutoConfig.for_model(kind, prediction_length=8, num_time_features=2)
    config = type(usual).from_dict(shrunken(usual.to_dict(), scale, {}))
    config.architectures = []  # or None, which a type with two classes cannot search
    network = build(partial(AutoModel.from_config, config, dtype=torch.float32))
    takes = set(inspect.signature(network.forward).parameters)
    constants = {"use_cache": False} if "use_cache" in takes else {}
    for draws in chain(_inputs(network, takes), _rarer_inputs(network, takes)):
        call = Call(network, lambda draws=draws: {name: draw() for name, draw in draws.items()}, **constants)
        call.unused = [] if draws.keys() & MEDIA else [name for name in MEDIA if name in takes]
        yield call
    raise ValueError(f"no inputs suit {sorted(takes)}")


def makers(kind: str) -> list[Maker]:
    return [partial(_calls, kind, scale) for scale in SCALES]
