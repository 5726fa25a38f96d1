"""What each stage of a recipe depends on, so that runs which differ later can share it."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from jaxplan.core import files, hosts
from jaxplan.pipeline.workdir import Workdir

# A workdir's settings and hashes of data, by dotted key.
Identity = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Node:
    """`reads` are the starts of config keys. A key that no node reads counts as read by all.

    `makes` are patterns of files, besides the stage's own checkpoint, logs and run.
    """

    after: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()
    makes: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class StageGraph:
    """`nodes` are in an order in which they can run."""

    nodes: Mapping[str, Node]

    def needed_for(self, stages: Iterable[str]) -> list[str]:
        needed = set(stages)
        for name in reversed(list(self.nodes)):
            if name in needed:
                needed.update(self.nodes[name].after)
        return [name for name in self.nodes if name in needed]

    def is_shared(self, stage: str, own: Identity, other: Identity) -> bool:
        """Whether that stage comes out the same in both."""
        read, claimed = self._keys(self.needed_for([stage])), self._keys(self.nodes)
        return own.keys() == other.keys() and not any(
            own[key] != other[key] and (key.startswith(read) or not key.startswith(claimed))
            for key in own
        )

    def lends(self, stage: str, lender: Workdir, borrower: Workdir) -> bool:
        """Accelerators don't repeat a run bit for bit, so both must have the very same start."""
        earlier = self.needed_for([stage])[:-1]
        theirs, ours = lender.finished_stages(), borrower.finished_stages()
        return (
            stage in theirs
            and self.is_shared(stage, borrower.identity(), lender.identity())
            and all(theirs.get(name) == ours.get(name) for name in earlier)
        )

    def copy(self, stage: str, lender: Workdir, borrower: Workdir) -> None:
        run = stage.removeprefix("eval_") if stage.startswith("eval_") else None
        own = [f"episodes/{run}.jsonl"] if run else [f"checkpoints/{stage}", f"tensorboard/{stage}"]

        def copy_files() -> None:
            for pattern in (*own, *self.nodes[stage].makes):
                for path in lender.path.glob(pattern):
                    files.copy(path, borrower.path / path.relative_to(lender.path))

        hosts.on_lead(copy_files)
        if steps := [row for row in lender.metrics() if row["stage"] == stage]:
            others = [row for row in borrower.metrics() if row["stage"] != stage]
            files.write_jsonl(borrower.metrics_file, others + steps)
        if run:
            borrower.record([row for row in lender.results() if row["name"] == run])
        borrower.mark_finished(stage, lender.finished_stages()[stage])

    def _keys(self, stages: Iterable[str]) -> tuple[str, ...]:
        return tuple(f"config.{key}" for name in stages for key in self.nodes[name].reads)


def _knowself(*keys: str) -> tuple[str, ...]:
    return tuple(f"knowself.{key}" for key in keys)


_BIAS = ("agent.knowledge_bias",)
GRAPHS = {
    "knowself": StageGraph(
        {
            "expert": Node(makes=("data/warm.jsonl", "data/expert.jsonl")),
            "warm": Node(("expert",), ("warm.",)),
            "probe": Node(
                ("warm",),
                _knowself("rethink", "second_tries", "exact_match", "follow_rate", "passes"),
                ("data/probes.jsonl",),
            ),
            "rules": Node(
                ("probe",),
                _knowself("writer", "selector", "cases_per_type", "max_rules"),
                ("knowledge",),
            ),
            "turns": Node(
                ("rules",), _knowself("help", "aware_share", "score_"), ("data/turns.jsonl",)
            ),
            "knowself_sft": Node(("turns",), ("stage1.",)),
            "negatives": Node(
                ("knowself_sft",),
                _knowself("round_tasks"),
                ("data/negatives.jsonl", "data/pairs.jsonl"),
            ),
            "knowself": Node(
                ("negatives",), ("rpo.", "stage2.", "knowself.rounds"), ("data/negatives_*.jsonl",)
            ),
            "base": Node(("knowself",), _knowself("base")),
            "control": Node(("knowself",), _knowself("control")),
            "eval_base": Node(("base",)),
            "eval_control": Node(("control",)),
            "eval_knowself_sft": Node(("knowself_sft",), _BIAS),
            "eval_knowself": Node(("knowself",), _BIAS),
            "eval_random": Node(("eval_knowself",), _knowself("random_control")),
            "lens": Node(("knowself",), makes=("data/lens_*.jsonl", "lens/knowself.*")),
            "awareness": Node(
                ("lens",), ("lens.awareness",), ("data/awareness_*.jsonl", "lens/awareness.*")
            ),
        }
    )
}
