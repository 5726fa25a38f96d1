"""The shapes of the models that configs name, so that a plan needs no token or network."""

from jaxplan.model.architecture import DecoderConfig, dense_config
from jaxplan.model.layer import LayerConfig
from jaxplan.model.parts.attention import NO_WINDOW, Attention
from jaxplan.model.parts.delta_net import DeltaNet
from jaxplan.model.parts.experts import Experts
from jaxplan.model.parts.mlp import Mlp


def _llama(
    *, width: int, layers: int, mlp_width: int, vocab_size: int = 128_256, context: int = 131_072
) -> DecoderConfig:
    return dense_config(
        vocab_size=vocab_size,
        width=width,
        layers=layers,
        heads=width // 128,
        kv_heads=8,
        head_dim=128,
        mlp_width=mlp_width,
        context=context,
        qk_norm=False,
        tied_head=False,
    )


GATED = {
    "meta-llama/Llama-3.1-8B-Instruct": _llama(width=4096, layers=32, mlp_width=14_336),
    "meta-llama/Llama-3.1-70B-Instruct": _llama(width=8192, layers=80, mlp_width=28_672),
    "google/gemma-2-2b-it": dense_config(
        vocab_size=256_000,
        width=2304,
        layers=26,
        heads=8,
        kv_heads=4,
        head_dim=256,
        mlp_width=9216,
        context=8192,
        windows=(4096, NO_WINDOW) * 13,
        attention_cap=50.0,
        logit_cap=30.0,
        qk_norm=False,
        post_norms=True,
        activation="gelu_tanh",
    ),
    "meta-llama/Meta-Llama-3-8B-Instruct": _llama(
        width=4096, layers=32, mlp_width=14_336, context=8192
    ),
    "mistralai/Mistral-7B-Instruct-v0.2": _llama(
        width=4096, layers=32, mlp_width=14_336, vocab_size=32_000, context=32_768
    ),
    "google/gemma-1.1-7b-it": dense_config(
        vocab_size=256_000,
        width=3072,
        layers=28,
        heads=16,
        kv_heads=16,
        head_dim=256,
        mlp_width=24_576,
        context=8192,
        qk_norm=False,
        activation="gelu_tanh",
    ),
}

_QWEN3_30B = LayerConfig(
    mixer=Attention(heads=32, kv_heads=4, head_dim=128, qk_norm="each head"),
    feed_forward=Experts(count=128, active=8, width=768),
)
_QWEN3_5_MIXERS = (
    *[DeltaNet(key_heads=16, value_heads=32, key_dim=128, value_dim=128, taps=4)] * 3,
    Attention(heads=16, kv_heads=4, head_dim=256, rotated=64, qk_norm="each head", gated=True),
)
_QWEN3_5_4B = [LayerConfig(mixer=mixer, feed_forward=Mlp(width=9216)) for mixer in _QWEN3_5_MIXERS]
SHAPES = GATED | {
    "Qwen/Qwen3.5-4B": DecoderConfig.of(
        _QWEN3_5_4B * 8, vocab_size=248_320, width=2560, context=262_144, norm_offset=1.0
    ),
    "Qwen/Qwen3-30B-A3B-Instruct-2507": DecoderConfig.of(
        [_QWEN3_30B] * 48, vocab_size=151_936, width=2048, context=262_144, tied_head=False
    ),
}
