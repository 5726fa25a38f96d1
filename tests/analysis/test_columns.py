"""The columns that a method adds to the terminal's table and the report's."""

import dataclasses
import json
import subprocess
import sys

import pytest

from jaxplan.analysis.columns import Column, stored_columns
from jaxplan.analysis.results import Findings, tables
from jaxplan.cli.tables import print_results
from jaxplan.core.errors import InputError
from jaxplan.rollout.metrics import summarise
from tests.stored_runs import episode

COLUMNS = [
    Column("hits", "search.hits", ".0%"),
    Column("steps", "depth", ".2f"),
    Column("unfilled", "success.part", ".1f"),
    Column("index", "search.index"),
]


def findings(seed, hits, tasks=range(4)):
    episodes = [episode(n, won=True) for n in tasks]
    row = {"env": episodes[0].env, **summarise(episodes)}
    search = {"search": {"hits": hits, "index": "bm25"}, "depth": 0}
    rows = [row | {"name": "base"}, row | {"name": "a"} | search, row | {"name": "b"} | search]
    played = dict.fromkeys(("base", "a", "b"), episodes)
    return Findings(setting="s", seed=seed, episodes=played, results=rows, columns=COLUMNS)


def test_the_terminal_shows_figures_in_the_table_and_text_once_under_it(capsys):
    print_results(findings(0, 0.25).results, COLUMNS)
    heading, _, base, a, _, note = capsys.readouterr().out.splitlines()
    assert heading.split()[-4:] == ["tokens", "hits", "steps", "(depth)"]
    assert (base.split()[-2:], a.split()[-2:]) == (["-", "-"], ["25%", "0.00"])
    assert note == "a, b: index bm25"


def test_the_report_has_the_mean_over_seeds_that_played_the_same_tasks():
    results, notes, *_ = tables([findings(0, 0.25), findings(1, 0.75)])
    assert [line[-2:] for line in results.texts()[:3]] == [
        *(["hits", "steps (depth)"], ["", ""], ["50%", "0.00"])
    ]
    assert notes.rows == [{"setting": "s", "seed": "0, 1", "note": "a, b: index bm25"}]
    results, *_ = tables([findings(0, 0.25), findings(1, 0.75, tasks=range(4, 8))])
    assert [row["hits"] for row in results.rows if row["run"] == "a"] == [0.25, 0.75]


def test_a_figure_that_is_no_number_is_named():
    with pytest.raises(InputError, match=r"search\.hits.*found 'many'.*Drop its format"):
        print_results(findings(0, "many").results, COLUMNS)


def test_columns_come_back_from_json():
    stored = json.loads(json.dumps(list(map(dataclasses.asdict, COLUMNS))))
    assert stored_columns(stored, "config.json") == COLUMNS


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (None, "must be a list of objects"),
        (["gamma"], "must be a list of objects"),
        ([{"name": "a"}], "must be a list of objects"),
        ([{"name": "a", "key": "b", "width": 3}], "must be a list of objects"),
        ([{"name": "a", "key": 3}], "only strings"),
        ([{"name": "", "key": "b"}], "must have a name"),
        ([{"name": "a", "key": "b", "format": "d"}], "format of a float"),
    ],
)
def test_a_malformed_stored_column_is_refused_with_its_file(stored, cause):
    with pytest.raises(InputError, match=rf"w/config\.json.*{cause}"):
        stored_columns(stored, "w/config.json")


def test_declaring_a_column_loads_no_heavy_library():
    code = "import sys, jaxplan.analysis.columns; print({'jax', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
