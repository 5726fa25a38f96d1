"""Reads Parquet and Arrow files, a batch of rows at a time."""

import json
from collections.abc import Iterator
from typing import IO, Any

PARQUET, ARROW_FILE, ARROW_STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"

_BATCH_ROWS = 64


def columnar_rows(stream: IO[bytes], start: bytes) -> Iterator[dict[str, Any]]:
    """The rows of a seekable stream that opens with `start`. Raises ValueError if it is damaged."""
    import pyarrow.parquet  # It takes a while, and most files are JSON.

    try:
        if start.startswith(PARQUET):
            batches = pyarrow.parquet.ParquetFile(stream).iter_batches(_BATCH_ROWS)
        elif start.startswith(ARROW_FILE):
            file = pyarrow.ipc.open_file(stream)
            batches = map(file.get_batch, range(file.num_record_batches))
        else:
            batches = pyarrow.ipc.open_stream(stream)
        for batch in batches:
            kind = pyarrow.struct(batch.schema)
            for first in range(0, len(batch), _BATCH_ROWS):
                for row in batch.slice(first, _BATCH_ROWS).to_pylist():
                    yield _as_in_json(row, kind)
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(error) from None


def _as_in_json(value: Any, kind: Any) -> Any:
    """Converts Arrow's maps, and the JSON text that `datasets` stores, to plain values."""
    if isinstance(value, str) and getattr(kind, "extension_name", "") == "arrow.json":
        return json.loads(value)
    if isinstance(value, dict):
        return {field.name: _as_in_json(value[field.name], field.type) for field in kind}
    if isinstance(value, list) and hasattr(kind, "item_type"):
        return {key: _as_in_json(inner, kind.item_type) for key, inner in value}
    if isinstance(value, list) and hasattr(kind, "value_type"):
        return [_as_in_json(inner, kind.value_type) for inner in value]
    return value
