"""What the KnowSelf recipe's stages will compute and ask of the teacher."""

from typing import TYPE_CHECKING

from jaxplan.pipeline.workload import PROMPTED, TRAINED, Sizes, Work

if TYPE_CHECKING:
    from jaxplan.methods.knowself.config import KnowSelfConfig

# The shares of steps that need help, for Llama-2-13B on ALFWorld, by whether the match is lenient.
_HELPED = {True: 0.13, False: 0.39}
_ASKING = 0.15  # The paper's Know% for Llama.
_HELP_TOKENS = 50


def workload(config: "KnowSelfConfig", sizes: Sizes) -> dict[str, Work]:
    own, tasks = config.knowself, config.training_count(sizes)
    warm = config.expert.warm_share * tasks
    probed, helped = (tasks - warm) * own.passes, _HELPED[own.lenient_match]
    marked = sizes.episode() + helped * sizes.steps * _HELP_TOKENS
    played = sizes.steps_played(TRAINED, config.eval.max_steps)
    selects, writes = own.selector == "llm", own.writer == "llm" and not own.rules

    def probing(episodes: float) -> Work:
        tries = sizes.playing(
            episodes * (1 + helped * own.second_tries), sizes.steps, own.probe_examples
        )
        search = sizes.steps_played(PROMPTED, config.eval.max_steps) / 2
        return tries + sizes.playing(episodes * own.first_step_guide, search, own.probe_examples)

    def marking(episodes: float) -> Work:
        return Work(teacher_calls=selects * episodes * sizes.steps * helped)

    def asking(episodes: float, steps: float) -> Work:
        return sizes.playing(episodes, steps) + Work(
            teacher_calls=selects * episodes * steps * _ASKING
        )

    cases = sizes.task_types * (own.cases_per_type + 1)
    paired, is_whole = min(own.round_tasks or tasks, tasks - warm), own.pairs == "episodes"
    lost = sizes.episode(config.eval.max_steps or sizes.max_steps) - sizes.opening
    pairs = paired * (1 - TRAINED) * (marked + lost) if is_whole else paired * marked
    negatives = asking(paired, played if is_whole else sizes.steps)
    stage_1 = config.training(probed * marked, config.stage1)
    stage_2 = config.training(own.rounds * pairs, config.stage2) + Work(read=own.rounds * pairs)
    baseline = Work(trained=stage_1.trained + stage_2.trained, batch_size=config.train.batch_size)
    tests, held_out = config.test_count(sizes), config.lens.episodes
    variants = ("knowself_sft", "knowself", "confidence", "random", "wrong")
    return {
        "warm": config.training(warm * sizes.episode(), config.warm),
        "probe": probing(probed),
        "rules": Work(teacher_calls=writes * (cases + max(0, cases - own.max_rules))),
        "turns": marking(probed),
        "knowself_sft": stage_1,
        "negatives": negatives,
        "knowself": sum([negatives] * (own.rounds - 1), stage_2),
        **dict.fromkeys(("base", "control", "always"), baseline),
        **{f"eval_{run}": sizes.playing(tests, played) for run in ("base", "control")},
        **{f"eval_{run}": asking(tests, played) for run in ("always", *variants)},
        "lens": probing(held_out) + marking(held_out) + Work(read=held_out * marked),
    }
