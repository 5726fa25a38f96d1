import json

import pytest

PROBLEM = """
(define (problem small) (:domain alfred) (:init
  (atLocation agent1 loc_bar_0)
  (receptacleType Cabinet_bar_1 CabinetType) (receptacleAtLocation Cabinet_bar_1 loc_bar_1)
  (receptacleType Cabinet_bar_2 CabinetType) (receptacleAtLocation Cabinet_bar_2 loc_bar_1)
  (receptacleType Sink_bar_1_bar_SinkBasin SinkBasinType)
  (receptacleAtLocation Sink_bar_1_bar_SinkBasin loc_bar_2)
  (openable Cabinet_bar_1)
  (objectType Mug_bar_1 MugType) (pickupable Mug_bar_1) (cleanable Mug_bar_1)
  (inReceptacle Mug_bar_1 Cabinet_bar_1) (objectAtLocation Mug_bar_1 loc_bar_1)
  (canContain CabinetType MugType))
  (:goal (exists (?r - receptacle) (exists (?o - object) (and (cleanable ?o)
    (objectType ?o MugType) (receptacleType ?r CabinetType) (isClean ?o) (inReceptacle ?o ?r))))))
"""
WORDING = {
    "put": '"You arrive at {lend.name}." "put {o} in/on {r}"',
    "move": '"You arrive at {r.name}." "move {o} to {r}"',
}


@pytest.fixture
def write_game(tmp_path):
    """Writes a small game under `tmp_path`, with just the parts of a file that are read."""

    def write(task, grammar="put", **fields):
        path = tmp_path / "json_2.1.1" / task / "game.tw-pddl"
        path.parent.mkdir(parents=True)
        text = f'"Your task is to: put a clean mug in cabinet." {WORDING[grammar]}'
        record = {"pddl_problem": PROBLEM, "grammar": text, "solvable": True} | fields
        path.write_text(
            json.dumps({key: value for key, value in record.items() if value is not None})
        )
        return path

    return write
