"""A model's files, in a local folder or fetched from the Hub into the cache of `transformers`."""

import contextlib
import pathlib
import re
from typing import Any

from jaxplan.core import files
from jaxplan.core.errors import InputError

CONFIG_FILE, ADAPTER_FILE = "config.json", "adapter_config.json"
_MODEL_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(.+))?")


class Folder:
    """A Hub model's files are fetched when first needed, all from the commit in `location`."""

    def __init__(self, given: str) -> None:
        self.given, self.path = given, pathlib.Path(given).expanduser().resolve()
        self._on_hub, self.location = not self.path.exists() and is_model_id(given), str(self.path)
        self._asked: set[str] = set()
        if self._on_hub:
            self.path = fetch(given, [CONFIG_FILE, ADAPTER_FILE])
            self.location = f"{given.partition('@')[0]}@{self.path.name}"

    def fetch(self, names: list[str]) -> None:
        if self._on_hub and not all(name in self._asked or self.has(name) for name in names):
            # The Hub warns of a list that matches nothing.
            fetch(self.location, [*names, CONFIG_FILE, ADAPTER_FILE])
            self._asked.update(names)

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def json(self, name: str) -> dict[str, Any]:
        return files.read_foreign_json(self.path / name)


def is_model_id(location: str) -> bool:
    """Whether it has the form `publisher/name` or `publisher/name@revision`."""
    return bool(_MODEL_ID.fullmatch(location))


def fetch(location: str, names: list[str]) -> pathlib.Path:
    """Downloads those of these files that the model has, and returns their commit's folder."""
    import huggingface_hub
    from huggingface_hub import errors, utils

    model, _, revision = location.partition("@")
    large = any(name.endswith(".safetensors") for name in names)
    try:
        with (
            files.naming_a_full_disk(f"{model} to {huggingface_hub.constants.HF_HUB_CACHE}"),
            contextlib.nullcontext() if large else utils.disable_progress_bars(),
        ):
            folder = huggingface_hub.snapshot_download(
                model, revision=revision or None, allow_patterns=names
            )
        return pathlib.Path(folder)
    except errors.GatedRepoError:
        problem = (
            f"{model} is gated. Accept its licence on its page at the Hugging Face Hub, and set "
            "HF_TOKEN to a token of that account."
        )
    except errors.RevisionNotFoundError:
        problem = f"{model} has no revision {revision!r}. Check what follows the @."
    except errors.RepositoryNotFoundError:
        problem = (
            f"There is no model at {location}: no such folder, and none on the Hugging Face Hub. "
            "Check the name. A private model needs HF_TOKEN."
        )
    except (
        errors.LocalEntryNotFoundError,
        errors.HfHubHTTPError,
        errors.HFValidationError,
    ) as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        problem = (
            f"There is no model at {location}: no such folder, and the Hugging Face Hub didn't "
            f"give one ({cause}). Check the name, the network and HF_TOKEN."
        )
    raise InputError(problem)
