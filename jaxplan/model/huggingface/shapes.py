"""The shapes of the gated models that configs name, so that a plan needs no token or network."""

from jaxplan.model.architecture import NO_WINDOW, DecoderConfig


def _llama(
    *, width: int, layers: int, mlp_width: int, vocab_size: int = 128_256, context: int = 131_072
) -> DecoderConfig:
    return DecoderConfig(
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


SHAPES = {
    "meta-llama/Llama-3.1-8B-Instruct": _llama(width=4096, layers=32, mlp_width=14_336),
    "meta-llama/Llama-3.1-70B-Instruct": _llama(width=8192, layers=80, mlp_width=28_672),
    "google/gemma-2-2b-it": DecoderConfig(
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
    "google/gemma-1.1-7b-it": DecoderConfig(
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
