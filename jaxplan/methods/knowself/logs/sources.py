"""The user's logs and handbook, read and checked before anything is trained."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Self

from jaxplan import Environment, InputError
from jaxplan.core import files
from jaxplan.core.chat import ChatFormat
from jaxplan.core.progress import logger
from jaxplan.core.records import Conversation
from jaxplan.data.readers import BadRows, ExampleFile, counted
from jaxplan.methods.knowself.logs import logbook
from jaxplan.methods.knowself.logs.agent import QUERY_TOKENS
from jaxplan.methods.knowself.logs.config import LogsConfig
from jaxplan.methods.knowself.logs.layout import Layout
from jaxplan.methods.knowself.rules import Rule, load_rules
from jaxplan.pipeline.expert_data import leaks

_MARKER_TOKENS = 16


@dataclasses.dataclass(frozen=True)
class Sources:
    """The logs have had the handbook taken out of their system turns.

    `chat` is the model's format, and `room` the most tokens that a log and an entry may have.
    """

    rules: Sequence[Rule]
    layout: Layout
    training: Sequence[Conversation]
    held_out: Sequence[Conversation]
    fingerprints: dict[str, str]
    chat: ChatFormat
    room: int

    @classmethod
    def read(
        cls, config: LogsConfig, chat: ChatFormat, context: int, env: Environment | None
    ) -> Self:
        """With an `env`, no log may be on one of its tests."""
        path, skips = config.logs.path or "", config.data.skip_bad_rows
        rules = load_rules(files.absolute(config.logs.handbook or ""))
        file = ExampleFile(path, field=config.data.field, skip_bad_rows=skips)
        logs = logbook.won_logs(file, path)
        if env:
            found, bad = (
                leaks(dict(enumerate(logs)), env, config.eval.splits or ()),
                BadRows(skip=skips),
            )
            for error in found.values():
                bad.add(InputError(f"{error} Remove such logs, or give --skip-bad-rows."))
            logs = [log for number, log in enumerate(logs) if number not in found]
            bad.report(len(logs))
        logs = logbook.some_of(logs, config.logs.most) if config.logs.most else logs
        layout = Layout.of(logs, rules)
        if layout.dropped:
            lines = counted(len(layout.dropped), "line")
            logger.info(
                f"The logs' system turn holds the handbook. The agent leaves those {lines} out."
            )
        room = context - _MARKER_TOKENS
        entry = max(len(chat.encode(rule.text)) for rule in rules)
        logs = logbook.within(
            list(map(layout.without_handbook, logs)), chat, room - entry - QUERY_TOKENS
        )
        logbook.require_enough(logs, path)
        texts = ascii([(rule.title, rule.text) for rule in rules]).encode()
        hashes = {"logs": file.fingerprint(), "handbook": hashlib.sha256(texts).hexdigest()}
        return cls(
            rules, layout, *logbook.split_by_task(logs, config.logs.held_out), hashes, chat, room
        )

    @property
    def texts(self) -> list[str]:
        return [rule.text for rule in self.rules]
