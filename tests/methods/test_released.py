"""KnowSelf's released protocol, and files in its authors' layouts."""

import asyncio
import json

import pytest
import transformers

import jaxplan
from jaxplan import AgentSetup, InputError, Message
from jaxplan.agents.few_shot import worked_examples
from jaxplan.cli.main import main
from jaxplan.core import files, turns
from jaxplan.envs.alfworld.env import Households
from jaxplan.methods.knowself.agent import stored_agent
from jaxplan.methods.knowself.guides import asking_first_if_lost, save_guides
from jaxplan.methods.knowself.probe import Probe
from jaxplan.methods.knowself.rules import Rule, save_rules
from jaxplan.methods.knowself.training_data import Scored, episode_pairs
from jaxplan.rollout.demonstrate import Demonstration, DemonstrationSpec
from jaxplan.rollout.episodes import play_episode
from jaxplan.rollout.limits import DEFAULT_LIMITS
from tests.families import write_family
from tests.helpers import Scripted, chat, flags, logged

SPEC = DemonstrationSpec("train/household-1")
STEPS = list(Demonstration(Households(), SPEC))
SEARCH = [step.advice.action.split()[0] for step in STEPS].index("take")
TYPES = ("put", "puttwo", "examine", "clean", "heat", "cool")


def probed(reply, **options):
    model = Scripted(lambda *_: reply)
    probe = Probe(match=Households().near_enough, **options)
    return asyncio.run(probe(model, Households(), SPEC)), model.prompts


def test_the_search_is_never_probed_and_examples_stay_out_of_the_training_data():
    examples = worked_examples(Households, 2, DEFAULT_LIMITS)
    episode, prompts = probed("Reflection: No.\nAction: dance a jig", examples=examples)
    assert SEARCH > 0
    assert [label.situation for label in episode.labels[: SEARCH + 1]] == [
        *["fast"] * SEARCH,
        "knowledgeable",
    ]
    assert {turns.transcript(prompt).count("Your task is to") for prompt in prompts} == {3}
    assert all(sum(step.turn in prompt for step in STEPS) >= SEARCH for prompt in prompts)
    assert episode.messages == (*STEPS[-1].history, STEPS[-1].turn)


@pytest.mark.parametrize("skips", [True, False])
def test_a_try_with_no_action_can_be_skipped(skips):
    episode, _ = probed("I am not sure.", skip_unreadable=skips)
    assert episode.labels[SEARCH].situation == ("fast" if skips else "knowledgeable")


@pytest.mark.parametrize(("right", "situation"), [(SEARCH + 1, "fast"), (SEARCH, "knowledgeable")])
def test_the_first_step_asks_if_the_agent_s_own_search_fails(right, situation):
    async def agent(history):
        asked.append(history)
        done = len(turns.actions_in(history))
        return jaxplan.Turn(STEPS[done].turn.content if done < right else "Action: look")

    asked, (episode, _) = [], probed("I am not sure.", skip_unreadable=True)
    episode = asyncio.run(asking_first_if_lost(episode, agent, Households, SPEC.task, None))
    assert [label.situation for label in episode.labels[:2]] == [situation, "fast"]
    assert len(asked) == (SEARCH + 1 if situation == "fast" else 40)


def asking_agent(knowledge, make_env=Households):
    def reply(messages, _):
        return "\nAction: look" if messages[-1].role == "assistant" else turns.KNOWLEDGE

    return stored_agent(AgentSetup(model=Scripted(reply), knowledge=knowledge, make_env=make_env))


def played(agent):
    return asyncio.run(play_episode(Households, agent, split="train", task=SPEC.task, max_steps=2))


@pytest.fixture
def knowledge(tmp_path):
    save_rules((folder := files.absolute(tmp_path)) / "rules.json", [Rule("When lost, look.")])
    files.write_json(folder / "selector.json", {"selector": "bm25"})
    save_guides(folder, Households())
    return folder


def test_an_ask_at_the_first_step_gets_the_guide_and_a_later_one_a_rule(knowledge):
    first, second = (step.rule for step in played(asking_agent(knowledge)).steps)
    assert first.startswith("Begin with go or examine. Before you close, you must open.")
    assert second == "When lost, look."


@pytest.mark.parametrize("scores_rules", [True, False])
def test_a_lost_episode_is_paired_whole_with_the_marked_one(knowledge, scores_rules):
    (marked, _), own = probed("No."), played(asking_agent(knowledge))
    (pair,) = episode_pairs(marked, own, Scored(rule=scores_rules))
    assert (*pair.prompt, *pair.chosen) == marked.messages
    assert [m.content for m in pair.rejected[::2]] == [step.text for step in own.steps]
    assert [bool(m.unscored) for m in pair.rejected[::2]] == [not scores_rules] * 2


@pytest.fixture
def checkout(tmp_path):
    rules = {"all_rules": {"rule_0": {"rule": "When in doubt, wait.", "type": "Special Mechanism"}}}
    built = "knowledge_system_construction/automanual_households/autobuild_logs"
    texts = {
        f"{built}/rule_manager.json": json.dumps(rules),
        "eval_agent/prompt/instructions/households_inst.txt": "Their words.\r\nAll of them.",
        "util/task_knowledge.py": "raise SystemExit\n"
        + "".join(f'households_{name}_prompt=f"""How to\n{name}\n"""\n' for name in TYPES),
    }
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    return files.absolute(tmp_path)


def test_a_checkout_of_the_authors_gives_their_instruction_guide_and_rules(checkout):
    agent, kind = asking_agent(checkout), Households().task_type(SPEC.task).replace("_", "")
    assert [step.rule for step in played(agent).steps] == [
        f"How to\n{kind}\n",
        "When in doubt, wait.",
    ]
    assert {prompt[0].content for prompt in agent.model.prompts} == {"Their words.\nAll of them."}
    (checkout / "util/task_knowledge.py").write_text("")
    with pytest.raises(InputError, match="has no text named households_clean_prompt"):
        asking_agent(checkout)


@pytest.mark.slow
def test_stage_2_repeats_from_a_checkpoint_and_pairs_in_the_authors_layouts(tmp_path):
    folder = write_family("llama3", tmp_path / "stage1")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens(
        {"pad_token": "<pad>", "additional_special_tokens": list(turns.SITUATION_TOKENS)}
    )
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder)
    theirs.resize_token_embeddings(len(tokenizer))
    for part in (tokenizer, theirs):
        part.save_pretrained(folder)

    def row(*texts):
        return [Message.to_json(message) for message in chat(*texts)]

    asking = "[Knowledge]<knowledge>go</knowledge>\nAction: take the mug"
    game = {"id": 7, "game_file": "pick_and_place_simple-Mug-None-Desk-1/trial_T1"}
    sides = {
        "chosen": row("the box", asking),
        "rejected": row("the box", "Action: go", "Observation: no"),
    }
    data = {
        "sft": game | {"conversations": row("Act.", "OK", "the box", asking)},
        "rpo": game | {"conversations": row("Act.", "OK"), "from": "golden"} | sides,
    }
    settings = flags(train={"steps": 1, "row_tokens": 256}, mesh={"fsdp": 1})
    for name, example in data.items():
        (path := tmp_path / f"{name}.json").write_text(json.dumps([example], indent=4))
        given = [f"--model={folder}", f"--data={path}", f"--workdir={tmp_path / name}"]
        assert main([name, *given, *settings]) == 0
    model = jaxplan.load_model(tmp_path / "rpo", mesh={"fsdp": 1})
    assert len(model.chat.tokenizer) == len(tokenizer)
    assert model.chat.decode(ids := model.chat.encode(asking)) == asking
    assert ids[0] == tokenizer.convert_tokens_to_ids(turns.KNOWLEDGE)
    assert logged(tmp_path / "rpo", "dpo") == pytest.approx([0.693], abs=1e-2)
