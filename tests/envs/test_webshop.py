import dataclasses
import hashlib
import json
import random
import shutil
import sys

import pytest

import jaxplan
from benchmarks import webshop_parity
from jaxplan.cli.main import main
from jaxplan.core import files
from jaxplan.core.rows import read_rows
from jaxplan.envs.webshop import download, nouns
from jaxplan.envs.webshop.env import GeneratedShop, WebShop
from jaxplan.envs.webshop.generated import listing
from jaxplan.envs.webshop.products import Product
from jaxplan.envs.webshop.shop import FULL_FILES, PAPER_SPLITS, SMALL_FILES, Shop
from jaxplan.rollout.demonstrate import Demonstration, DemonstrationSpec, demonstrate
from tests.helpers import local_server


@pytest.fixture(scope="module")
def recorded(real_data):
    return [row for _, row in read_rows(real_data / "webshop_episodes/shop_1000.jsonl")]


@pytest.fixture
def env(real_data):
    return WebShop(str(real_data / "webshop"))


def test_products_are_loaded_as_the_official_loader_does(env, real_data):
    path = real_data / "webshop/search_engine/resources_1k/documents.jsonl"
    official = [row for _, row in read_rows(path)]
    assert len(official) == len(env.shop.products) == 1000
    for n, row in enumerate(official):
        ours, theirs = Product(**env.shop.products.record_at(n)), row["product"]
        assert ours.searched_text.lower() == row["contents"]
        assert (ours.price_tag, ours.options) == (theirs["Price"], theirs["options"])
        assert min(ours.prices) <= ours.price <= max(ours.prices)


def test_goals_have_the_official_order_and_a_product_is_in_one_split(env, recorded):
    assert len(env.shop.goals) == 6910
    for episode in recorded:
        ours, theirs = env.shop.goals[episode["goal_index"]], episode["goal"]
        assert (ours.product.asin, ours.options) == (theirs["asin"], theirs["goal_options"])
        assert (
            dataclasses.replace(ours, price_limit=theirs["price_upper"]).text
            == theirs["instruction_text"]
        )
    for goal in env.shop.goals:
        assert goal.price_limit == 1e6 or 10 < goal.price_limit - goal.product.price <= 40
    asins = [{env.shop.goals[int(t)].product.asin for t in env.tasks(s)} for s in env.splits]
    assert sum(map(len, asins)) == len(set().union(*asins)) == 415


def test_every_page_and_reward_is_the_official_one(env, recorded, real_data, monkeypatch):
    """Given the ranking and the prices that were recorded."""
    env._tagger = nouns.load_tagger(
        str(next((real_data / "tagger").glob("**/en_core_web_lg-*/config.cfg")).parent)
    )
    env.shop, find = (
        dataclasses.replace(env.shop, goals=list(env.shop.goals)),
        env.shop.products.find,
    )
    monkeypatch.setattr(Shop, "search", lambda *_: [Product(**find(a)) for a in step["results"]])
    monkeypatch.setattr(Product, "price", property(lambda _: episode["purchase"]["price"]))
    assert len(recorded) == 300
    for episode in recorded:
        place, limit = episode["goal_index"], episode["goal"]["price_upper"]
        env.shop.goals[place] = dataclasses.replace(env.shop.goals[place], price_limit=limit)
        assert env.reset(str(place)) == episode["opening"]
        for step in episode["steps"]:
            outcome = env.step(step["action"])
            assert (outcome.observation, outcome.done) == (step["observation"], step["done"])
            assert outcome.reward == step["reward"]
            buttons = [f"click[{b}]" for b in step.get("clickables", ()) if b != "search"]
            assert env.admissible_actions() == buttons
        assert outcome.metrics == episode["reward_parts"]


def test_search_and_the_approximate_reward_stay_near_the_official_ones(env, recorded):
    assert webshop_parity.ranking_agreement(env.shop, recorded)["shared of the first 10"] > 0.95
    error = webshop_parity.reward_error(env.shop, recorded, nouns.load_tagger("approximate"))
    assert error["mean absolute error"] < 0.02
    assert "approximate reward" in env.origin("test")


def test_the_full_shop_has_peoples_goals_and_the_papers_lists(real_data, tmp_path, caplog):
    for source, name in zip((*SMALL_FILES, FULL_FILES[2]), FULL_FILES, strict=True):
        shutil.copy(real_data / "webshop" / source, tmp_path / name)
    shutil.copytree(real_data / "webshop/eval_agent", tmp_path / "eval_agent")
    with pytest.raises(jaxplan.InputError, match="lists are for the full shop"):
        WebShop(str(tmp_path))
    for name, places in zip(PAPER_SPLITS.values(), ([0, 1, 1, 2], [2, 3], [3]), strict=True):
        (tmp_path / name).unlink()
        (tmp_path / name).write_text(json.dumps(places))
    env = WebShop(str(tmp_path))
    assert env.tasks("train") == ["0", "1", "2"]
    assert "1 of test are also in train" in env.origin("test")
    assert "won't compare" in caplog.text
    people = json.loads((real_data / "webshop/baseline_models/data/human_goals.json").read_text())
    assert {goal.request.replace("'", "") for goal in env.shop.goals} <= {
        text.strip(".") for text in people
    }
    task = next(n for n, goal in enumerate(env.shop.goals) if goal.options == ["120ml"])
    demonstration = Demonstration(env, DemonstrationSpec(str(task)))
    assert "click[120ml]" in [step.advice.action for step in demonstration]
    assert demonstration.success


def test_the_expert_recovers_from_any_two_clicks_and_names_only_what_it_has_seen():
    env, rng, rewards = GeneratedShop(), random.Random(0), []
    for task in env.tasks("train")[:100]:
        page = env.reset(task)
        for number in range(env.max_steps):
            action = env.expert().advise().action
            assert action[action.index("[") + 1 : -1].lower() in page.lower()
            if number in (1, 2):
                action = rng.choice([a for a in env.admissible_actions() if "buy" not in a] or [""])
            page = (outcome := env.step(action)).observation
            if outcome.done:
                break
        rewards.append(outcome.reward)
    assert min(rewards) > 0
    assert sum(rewards) > 85


def test_practice_goals_can_be_met_and_are_for_no_held_out_product(env):
    goals = env.shop.goals
    held_out = {goals[int(t)].product.asin for split in ("valid", "test") for t in env.tasks(split)}
    tasks = env.practice_tasks(200)
    products = {env._goal_of(task).product.asin for task in tasks}
    assert len(products) > 100
    assert not products & held_out
    assert len(demonstrate(lambda: env, [*map(DemonstrationSpec, tasks)])) > 160


def test_an_action_that_is_not_possible_leaves_the_page():
    env = GeneratedShop()
    page = env.reset("0")
    for action in ("click[buy now]", "click[search]", "search[]", "buy", "search[a [b]]"):
        assert env.step(action) == jaxplan.Outcome(page, valid=False)
    assert "Total results: 0" in env.step("search[zzz]").observation
    assert env.parse_action("Action: Click[ b0abcdef12 ].") == "click[B0ABCDEF12]"


def test_first_result_needs_no_model_and_replays(tmp_path, capsys):
    where = ["--env", "webshop-generated", "--split", "test", "--workdir", str(tmp_path)]
    assert main(["eval", "--method", "plain", *where]) == 2
    assert main(["eval", "--method", "first_result", *where, "--config.eval.episodes=9"]) == 0
    assert "reward" in capsys.readouterr().out.splitlines()[0]
    episodes = files.read_jsonl(path := tmp_path / "episodes/first_result.jsonl")
    for episode in episodes:
        search, first, buy = episode["steps"]
        assert search["action"][7:-1] == search["observation"].split(" [SEP] ")[2].lower()
        assert f"Next > [SEP] {first['action'][6:-1]}" in first["observation"]
        assert (buy["action"], episode["metrics"].get("r_option", 0)) == ("click[buy now]", 0)
    assert main(["replay", "--env", "webshop-generated", str(path)]) == 0
    replayed = [json.loads(line)["rewards"][-1] for line in capsys.readouterr().out.splitlines()]
    assert replayed == [episode["reward"] for episode in episodes]


@pytest.mark.parametrize("tagger", ["", "no/such/folder"])
def test_without_the_official_tagger_a_run_stops_before_any_work(
    tmp_path, monkeypatch, capsys, tagger
):
    monkeypatch.setenv("JAXPLAN_WEBSHOP_TAGGER", tagger)
    monkeypatch.setattr(nouns, "_SPACY_MODELS", ("absent_model",))
    where = ["--env", "webshop", "--split", "test", "--data-dir", str(tmp_path)]
    assert main(["eval", "--method", "first_result", *where, "--workdir", f"{tmp_path}/run"]) == 2
    said = capsys.readouterr().err
    assert (tagger or f"{sys.executable} -m spacy download absent_model") in said
    assert not list(tmp_path.iterdir())
    assert GeneratedShop().reset("0")


def test_an_installed_tagger_is_the_default(real_data, monkeypatch):
    monkeypatch.delenv("JAXPLAN_WEBSHOP_TAGGER")
    monkeypatch.syspath_prepend(real_data / "tagger")
    origin = WebShop(str(real_data / "webshop")).origin("test")
    assert "official reward, with spaCy's en_core_web_lg" in origin


@pytest.mark.parametrize(
    ("failure", "cause"), [((200, b'{"other": 1}'), "SHA-256"), ((200, b'{"a"', 99), "ended after")]
)
def test_a_broken_download_installs_nothing_and_a_retry_gives_a_shop(
    tmp_path, monkeypatch, capsys, failure, cause
):
    listings = [listing(number) for number in range(30)]
    served = [[row for row, _ in listings], {row["asin"]: entry for row, entry in listings}]
    for name, content in zip(SMALL_FILES, served, strict=True):
        digest = hashlib.sha256(json.dumps(content).encode()).hexdigest()
        monkeypatch.setitem(download.SHA256, name, digest)
    asked, failures = [], [failure]

    def respond(path, _):
        asked.append(number := SMALL_FILES.index(path[1:]))
        return failures.pop() if number and failures else (200, served[number])

    with local_server(respond) as url:
        command = ["data", "get", "webshop", "--mirror", url, "--data-dir", str(tmp_path)]
        assert main(command) == 1
        assert cause in capsys.readouterr().err
        assert not [*tmp_path.glob("*.json"), *tmp_path.rglob("*.part")]
        assert [main(command), main(command), main([*command, "--grammar", "put"])] == [0, 2, 2]
    assert asked == [0, 1, 1]
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(SMALL_FILES)
    assert len(WebShop(str(tmp_path)).shop.products) == 30
