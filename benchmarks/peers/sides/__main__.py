"""Does one job: `python -m benchmarks.peers.sides MODULE:FUNCTION JOB_AS_JSON`."""

import dataclasses
import json
import pathlib
import pkgutil
import sys

from benchmarks.peers.job import Job

job = Job(**json.loads(sys.argv[2]))
result = pkgutil.resolve_name(f"{__package__}.{sys.argv[1]}")(job)
pathlib.Path(job.scratch, "result.json").write_text(json.dumps(dataclasses.asdict(result)))
