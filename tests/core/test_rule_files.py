import json

import pytest

from jaxplan.core.errors import InputError
from jaxplan.knowledge.rule_files import read_rules
from tests.helpers import write_rows


def test_a_plain_list_of_rules(tmp_path):
    assert read_rules(write_rows(tmp_path / "a", [{"rules": ["Look."]}])) == [{"text": "Look."}]
    with pytest.raises(InputError, match="rule 2: a rule must be text"):
        read_rules(write_rows(tmp_path / "a", [{"rules": ["Look.", {"rule": "Go."}]}]))


def test_a_kind_is_read_however_it_is_typed(tmp_path):
    rules = [{"text": "Look.", "kind": kind} for kind in (" Process", "ERROR", None)]
    read = read_rules(write_rows(tmp_path / "a", [{"rules": rules}]))
    assert [rule["kind"] for rule in read] == ["process", "error", "error"]


def test_files_of_rules_that_were_joined_lose_none(tmp_path):
    records = [{"rules": ["Look."]}, {"all_rules": {"r": {"rule": "Go."}}}]
    assert [r["text"] for r in read_rules(write_rows(tmp_path / "a", records))] == ["Look.", "Go."]
    with pytest.raises(InputError, match="Write it as"):
        read_rules(write_rows(tmp_path / "a", [*records, {"rules": "Wait."}]))


def test_a_rule_given_as_an_object_is_checked_like_any_other(tmp_path):
    write_rows(path := tmp_path / "rules.json", [{"rules": [{"text": "Read Observation: well"}]}])
    assert "Observation:" not in read_rules(path)[0]["text"]
    write_rows(path, [{"rules": [{"text": "Wait", "cues": "you call a"}]}])
    with pytest.raises(InputError, match='rule 1: "cues" must be a list'):
        read_rules(path)


@pytest.mark.parametrize(("name", "count"), [("alfworld", 24), ("webshop", 10)])
def test_knowselfs_rule_files(real_data, name, count):
    logs = f"knowself/knowledge_system_construction/automanual_{name}/autobuild_logs"
    path = real_data / logs / "rule_manager.json"
    published = list(json.loads(path.read_text())["all_rules"].values())
    rules = read_rules(path)
    assert len(rules) == count
    assert [r["text"].split() for r in rules] == [r["rule"].split() for r in published]
    assert [r["kind"] == "error" for r in rules] == [r["type"] == "Error" for r in published]
