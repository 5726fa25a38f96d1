"""The files that `transformers` keeps a tokenizer in, and what tells one set from another."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from etils import epath

from jaxplan.core import files
from jaxplan.core.errors import InputError

SETTINGS_FILE, BACKEND_FILE = "tokenizer_config.json", "tokenizer.json"
TEMPLATE_FILE = "chat_template.jinja"
# A tokenizer needs one of these.
VOCABULARY_FILES = (BACKEND_FILE, "tokenizer.model", "vocab.json")
TOKENIZER_FILES = (
    *VOCABULARY_FILES,
    *(SETTINGS_FILE, "special_tokens_map.json", "added_tokens.json", "merges.txt"),
)
TEMPLATE_FILES = (TEMPLATE_FILE, "additional_chat_templates/*.jinja")
# Editors on Windows may start a template with it, and `transformers` puts it in every prompt.
BYTE_ORDER_MARK = "\ufeff"


def fingerprints(folder: epath.Path, eos_ids: list[int]) -> dict[str, str]:
    """Identifies all that turns a chat into ids and ends a reply, so that a change is noticed.

    It goes by the files, which an upgrade of `transformers` leaves as they are. Their indentation
    as JSON and their line endings make no difference. The template is kept whole, so that an edit
    can be shown.
    """
    tokenizer = {
        name: _content(folder / name) for name in TOKENIZER_FILES if (folder / name).exists()
    }
    inline = tokenizer.get(SETTINGS_FILE, {}).pop("chat_template", None)
    templates = sorted(path for pattern in TEMPLATE_FILES for path in folder.glob(pattern))
    return {
        "template": "\n".join(map(_content, templates)) or as_typed(str(inline)),
        "tokenizer": hashlib.sha256(json.dumps(tokenizer, sort_keys=True).encode()).hexdigest(),
        "eos_token_id": str(eos_ids),
    }


def eos_ids(configs: Mapping[str, Mapping[str, Any]], vocab_size: int) -> list[int]:
    """Every `eos_token_id` in these files. One that no token has, such as -1, ends nothing."""
    found = set()
    for file, config in configs.items():
        given = config.get("eos_token_id", (config.get("text_config") or {}).get("eos_token_id"))
        for token in given if isinstance(given, list) else [given]:
            if not isinstance(token, int | None):
                raise InputError(
                    f"{file}: eos_token_id must be a token's number or a list of them, "
                    f"not {given!r}."
                )
            found.add(token)
    return sorted(token for token in found if token is not None and 0 <= token < vocab_size)


def as_typed(text: str) -> str:
    """The text without what an editor's way of saving it adds."""
    return "\n".join(text.removeprefix(BYTE_ORDER_MARK).splitlines())


def _content(path: epath.Path) -> Any:
    if path.suffix == ".json":
        return files.read_foreign_json(path)
    if path.suffix == ".model":
        return files.sha256(path)
    return as_typed(path.read_bytes().decode(errors="replace"))
