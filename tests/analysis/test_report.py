"""The report's tables, and its page in a real Chromium."""

import csv
import shutil
from dataclasses import replace

import pytest
from scipy import stats
from selenium import webdriver
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

import jaxplan
from jaxplan.cli.main import main
from tests.stored_runs import episode, stored

MARKUP = "</script><img src=x onerror=\"document.title='run'\"><b>bold</b> &amp;"


def runs(base, other):
    wins = {"base": base, "other": other}
    return {run: [episode(n, won=n in own) for n in range(10)] for run, own in wins.items()}


def test_workdirs_that_differ_in_their_seed_are_one_setting(tmp_path, capsys):
    paths = [
        stored(tmp_path / "a", runs(range(4), range(2, 10))),
        stored(tmp_path / "b", runs(range(6), range(10)), seed=1),
    ]
    assert main(["report", *paths, "--out", str(tmp_path / "r.html")]) == 0
    assert "a/base" in capsys.readouterr().out
    with (tmp_path / "r_tables/paired.csv").open() as file:
        (paired,) = csv.DictReader(file)
    assert [paired[key] for key in ("run", "seeds", "helped", "hurt")] == ["other", "2", "10", "2"]
    tables = jaxplan.compare(*paths, against="other")
    assert tables["results"].success.tolist() == [0.5, 0.9]
    assert tables["results"].knowledge.tolist() == [0.1, 0.1]
    assert tables["paired"].change.tolist() == [-0.4]
    assert tables["by_type"].type.tolist() == ["cool", "heat"] * 2
    assert tables["cost"]["tokens trained on"].tolist() == [30]


def test_a_task_with_an_error_counts_in_no_table_for_any_seed(tmp_path):
    def failing(episodes, *numbers):
        error = {"ending": "error", "error": "down", "success": False, "reward": 0.0}
        return [replace(e, **error) if n in numbers else e for n, e in enumerate(episodes)]

    first, second = runs(range(4), range(10)), runs(range(4), range(10))
    first["other"], second["base"] = failing(first["other"], 0, 9), failing(second["base"], 8)
    first["down"] = second["down"] = failing(first["base"], *range(10))
    paths = stored(tmp_path / "a", first), stored(tmp_path / "b", second, seed=1)
    assert main(["report", *paths, "--out", str(tmp_path / "r.html")]) == 0
    tables = {name: table.fillna(-1) for name, table in jaxplan.compare(*paths).items()}
    assert tables["results"].errors.tolist() == [1, 2, 20]
    assert tables["results"].success.tolist() == [4 / 9, 1, -1]
    assert tables["by_type"].errors.tolist() == [0, 1, 1, 1, 10, 10]
    paired = tables["paired"][["tasks", "errors", "helped", "hurt", "change"]]
    assert paired.to_numpy().tolist() == [[7, 3, 8, 0, 4 / 7], [0, 21, -1, -1, -1]]


def test_the_share_of_invalid_actions_is_in_the_report_as_in_the_terminal(tmp_path):
    played = [episode(n, won=True) for n in range(4)]
    played[0] = replace(played[0], steps=[replace(step, valid=False) for step in played[0].steps])
    assert jaxplan.compare(stored(tmp_path, {"base": played}))["results"].invalid.tolist() == [0.25]


def test_graded_rewards_are_compared_by_a_paired_t_test(tmp_path):
    rewards = {"base": [0.1, 0.5, 0.2, 0.7], "other": [0.3, 0.6, 0.6, 0.8]}
    graded = {
        run: [replace(episode(n, won=False), reward=reward) for n, reward in enumerate(own)]
        for run, own in rewards.items()
    }
    paired = jaxplan.compare(stored(tmp_path, graded))["paired"]
    assert paired["reward p"][0] == pytest.approx(stats.ttest_rel(*rewards.values()).pvalue)
    assert paired["reward change"][0] == pytest.approx(0.2)


def test_what_cant_be_reported_is_named(tmp_path, capsys):
    first, copy = (stored(tmp_path / name, runs([], [])) for name in "ab")
    for arguments, cause in (
        ([first, copy], "are both a, seed 0"),
        ([first, "--against", "bse"], "a/base"),
        ([str(tmp_path / "none")], "is not a workdir"),
        ([first, "--out", f"{first}/results.json"], "must end in .html"),
    ):
        assert main(["report", "--out", str(tmp_path / "r.html"), *arguments]) == 2
        assert cause in capsys.readouterr().err
    assert not (tmp_path / "r.html").exists()


@pytest.fixture
def browser(needed):
    chromium, driver = map(shutil.which, ("chromium", "chromedriver"))
    needed(chromium and driver, "chromium and chromedriver are not on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    unused = "background-networking", "component-update", "dev-shm-usage", "gpu", "quic", "sync"
    for flag in ("headless", "no-sandbox", "no-first-run", *(f"disable-{x}" for x in unused)):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


def test_ten_thousand_episodes_are_filtered_and_read_and_their_text_stays_text(tmp_path, browser):
    def find(selector):
        return browser.find_elements("css selector", selector)

    def choose(name, value):
        Select(find(f"[name={name}]")[0]).select_by_visible_text(value)
        return find("#count")[0].text

    episodes = [episode(n, won=n % 4 > 0, text=MARKUP) for n in range(10_000)]
    workdir = stored(tmp_path / "<i>w", {"<u>run": episodes})
    assert main(["report", workdir, "--out", str(tmp_path / "r.html")]) == 0
    browser.get((tmp_path / "r.html").as_uri())

    assert "75.0% (74.1% to 75.8%)" in find("#results")[0].text
    assert find("#count")[0].text == "1 to 20 of 10000"
    assert choose("outcome", "lost") == "1 to 20 of 2500"
    assert choose("help", "knowledge") == "1 to 20 of 500"
    assert choose("type", "cool") == "No episode matches."
    choose("type", "any")
    find("#next")[0].click()
    assert find("#list button span")[0].text == "task/400"
    find("[name=task]")[0].send_keys("9980")
    find("#list button")[0].click()
    (rule,) = WebDriverWait(browser, 30).until(lambda _: find("#episode .help"))
    assert rule.text == f"knowledge: \nRule 9980: {MARKUP}"
    assert [mark.text for mark in find("#episode .mark")] == ["knowledge"]

    assert not find("b, i, u, #episode img")
    assert browser.title == "jaxplan: <i>w"
    assert len(find("*")) < 600
    assert find("img")[0].get_property("naturalWidth") > 100
    assert browser.get_log("browser") == []
