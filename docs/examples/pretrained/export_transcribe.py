"""Writes transcribe.pt2, with the entry points `listen` and `predict`, and transcribe.vocabulary."""

from pathlib import Path

import fxc
import torch
from byte_tokens import vocabulary_lines
from torch import Tensor, nn
from transformers import EncoderDecoderCache, StaticCache, WhisperForConditionalGeneration, WhisperProcessor

NAME = "openai/whisper-tiny"


class Spectrogram(nn.Module):
    """Whisper's log-mel features."""

    def __init__(self, processor: WhisperProcessor) -> None:
        super().__init__()
        settings = processor.feature_extractor
        self.width, self.hop = settings.n_fft, settings.hop_length
        self.window = nn.Buffer(torch.hann_window(self.width).clone())  # a slice, which export would warn of
        self.filters = nn.Buffer(torch.tensor(settings.mel_filters.T, dtype=torch.float32).contiguous())

    def forward(self, samples: Tensor) -> Tensor:
        spectra = torch.stft(samples[None], self.width, self.hop, window=self.window, return_complex=True)
        power = spectra[..., :-1].abs().square()
        levels = (self.filters @ power).clamp(min=1e-10).log10()
        return (levels.maximum(levels.max() - 8) + 4) / 4


class Transcriber(nn.Module):
    """`listen` writes the keys and values of the audio, which `predict` only reads."""

    def __init__(self, processor: WhisperProcessor) -> None:
        super().__init__()
        self.spectrogram = Spectrogram(processor)
        self.network = WhisperForConditionalGeneration.from_pretrained(NAME, dtype=torch.float32)
        config = self.network.config
        self.heads = config.decoder_attention_heads
        self.cache = EncoderDecoderCache(
            self.static_cache("text", config.max_target_positions),
            self.static_cache("audio", config.max_source_positions),
        )
        self.cache.is_updated = dict.fromkeys(range(config.decoder_layers), True)
        self.banned = nn.Buffer(torch.zeros(config.vocab_size, dtype=torch.bool))
        self.banned[self.network.generation_config.suppress_tokens] = True

    def static_cache(self, name: str, capacity: int) -> StaticCache:
        """Export finds a cache's tensors only if they are buffers."""
        config = self.network.config
        cache = StaticCache(config=config, max_cache_len=capacity)
        cache.early_initialization(1, self.heads, config.d_model // self.heads, torch.float32, torch.device("cpu"))
        for number, layer in enumerate(cache.layers):
            for part in ("keys", "values", "cumulative_length"):
                self.register_buffer(f"{name}_{part}_{number}", getattr(layer, part), persistent=False)
        return cache

    def listen(self, samples: Tensor) -> None:
        states = self.network.model.encoder(self.spectrogram(samples)).last_hidden_state
        for block, layer in zip(
            self.network.model.decoder.layers, self.cache.cross_attention_cache.layers, strict=True
        ):
            for kept, project in ((layer.keys, block.encoder_attn.k_proj), (layer.values, block.encoder_attn.v_proj)):
                kept.copy_(project(states).unflatten(2, (self.heads, -1)).transpose(1, 2))

    def predict(self, tokens: Tensor, positions: Tensor) -> Tensor:
        for layer in self.cache.self_attention_cache.layers:
            layer.cumulative_length.copy_(positions[0])
        states = self.network.model.decoder(
            tokens[None],
            position_ids=positions[None],
            past_key_values=self.cache,
            encoder_hidden_states=torch.empty(0),  # only says that there are some, since the cache has them
            use_cache=True,
        ).last_hidden_state
        return self.network.proj_out(states[0, -1]).masked_fill(self.banned, -torch.inf)


if __name__ == "__main__":
    processor = WhisperProcessor.from_pretrained(NAME)
    Path("transcribe.vocabulary").write_text(vocabulary_lines(processor.tokenizer))
    model = Transcriber(processor).eval()
    length = torch.export.Dim("length", min=1, max=model.network.config.max_target_positions - 1)
    with torch.no_grad():
        fxc.export(
            {"listen": model.listen, "predict": model.predict},
            {
                "listen": torch.zeros(processor.feature_extractor.n_samples),
                "predict": (torch.arange(3), torch.arange(3)),
            },
            "transcribe.pt2",
            dynamic_shapes={"predict": ({0: length}, {0: length})},
        )
