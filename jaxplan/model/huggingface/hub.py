"""Fetches a model's files from the Hugging Face Hub, into the cache that `transformers` uses."""

import contextlib
import pathlib
import re

from jaxplan.core import files
from jaxplan.core.errors import InputError

_MODEL_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(.+))?")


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
