"""Published chat templates on a tokenizer of bytes, and a model that writes from a script."""

import functools
import importlib.util
import pathlib
import re
import types

import tokenizers
from transformers import PreTrainedTokenizerFast

from jaxplan.core.chat import ChatFormat
from jaxplan.core.reading import Reader

_CONTROL = r'<[|\uff5c][\w▁"]+[|\uff5c]?>|<\w+\|>|\[/?[A-Z_]+\]|<\w+_of_turn>'


@functools.cache
def byte_format(template, special=()):
    """One token a byte, and one for each control token that the template writes."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    backend = tokenizers.Tokenizer(
        tokenizers.models.BPE({c: n for n, c in enumerate(alphabet)}, [])
    )
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    found = re.findall(_CONTROL, template) + ["<|constrain|>"] * ("<|call|>" in template)
    backend.add_special_tokens(sorted({"<s>", "</s>", *found, *special}))
    backend.add_tokens([tag for tag in ("<think>", "</think>") if tag not in special])
    ends = {"bos_token": "<s>", "eos_token": "</s>"}
    return ChatFormat(
        PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=template, **ends)
    )


def published_formats(needed):
    """The `trl` package holds the templates of many models."""
    needed(package := importlib.util.find_spec("trl"), "pip install --no-deps trl")
    folder = pathlib.Path(package.origin).with_name("chat_templates")
    return lambda name, *special: byte_format((folder / f"{name}.jinja").read_text(), special)


def learned(format_, *arguments, **options):
    sequences = format_.scored(*arguments, **options)
    return "".join(format_.decode(each.tokens[each.weights > 0]) for each in sequences)


class ScriptedEngine:
    """Writes a `script` of text or of ids a token at a time, and reads it as the engine does."""

    def __init__(self, format_, script):
        self.model, self.script, self.prompt = types.SimpleNamespace(chat=format_), script, ""

    async def generate(self, messages, sampling, tools=(), on_text=None):
        format_, script = self.model.chat, self.script
        reader = Reader(format_, messages, tools, sampling, context=1 << 20)
        self.prompt = format_.decode(reader.prompt + reader.tokens)
        if isinstance(script, str):
            script = format_.tokenizer.encode(script, add_special_tokens=False)
        for token in script:
            reader.add([token], ended=token in format_.stop_ids)
            if reader.completion:
                return reader.completion
            if on_text:
                on_text(reader.text)
        raise AssertionError("The script ended, and generation would have gone on.")
