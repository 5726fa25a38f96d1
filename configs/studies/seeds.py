"""A whole recipe as it stands, once for each seed."""

from typing import Any

from ml_collections import ConfigDict


def get_cells(config: ConfigDict) -> dict[str, Any]:
    return {config.recipe: {}}
