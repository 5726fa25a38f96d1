"""Trains a tiny model to follow tools' descriptions, on practice tasks in which those vary."""

from ml_collections import ConfigDict

from jaxplan.core import files
from jaxplan.data.readers import read_examples
from jaxplan.envs.tools.env import Equipped
from jaxplan.pipeline import models, training
from jaxplan.pipeline.agent_recipe import TOKENIZER_EPISODES
from jaxplan.pipeline.stage_models import StageModels
from jaxplan.pipeline.workdir import Stage, Workdir
from jaxplan.rollout.demonstrate import DemonstrationSpec, demonstrate


def reader_stages(
    workdir: Workdir, config: ConfigDict, maker: Equipped, kept: StageModels
) -> list[Stage]:
    def practise() -> None:
        scripts = [
            DemonstrationSpec(task) for task in maker().practice_tasks(config.synworld.practice)
        ]
        chats = demonstrate(maker, scripts).values()
        files.write_jsonl(workdir.data("practice"), (chat.to_json() for chat in chats))

    def train() -> None:
        chats = read_examples(workdir.data("practice"))
        texts = (
            message.content for chat in chats[:TOKENIZER_EPISODES] for message in chat.messages
        )
        folder, names = workdir.checkpoint("reader"), maker().catalogue().keys()
        model = models.starting_model(models.TINY, config, texts, folder, apart=names)
        examples, how = training.examples_for(model, chats, config), training.settings(config)
        kept.keep("reader", training.fit(workdir, "reader", model, examples, config, how))

    return [("practice", practise), ("reader", train)]
