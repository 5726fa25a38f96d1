import pytest
from etils import epath

from jaxplan.core import files
from jaxplan.core.errors import InputError, JaxplanError


def test_records_round_trip_and_carry_a_version(tmp_path):
    files.write_jsonl(tmp_path / "new" / "a.jsonl", [{"x": "é\u2028"}, {"x": 2}])
    assert files.read_jsonl(tmp_path / "new" / "a.jsonl") == [{"x": "é\u2028"}, {"x": 2}]
    assert (tmp_path / "new" / "a.jsonl").read_text().count('"version": 2') == 2


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "a.json").write_text('{"version": 3}')
    with pytest.raises(InputError, match=r"a\.json has format version 3.*Upgrade"):
        files.read_json(tmp_path / "a.json")


def test_a_write_that_fails_halfway_leaves_the_old_file(tmp_path, monkeypatch):
    files.write_json(tmp_path / "a.json", {"x": 1})

    def fill_the_disk(path, content):
        with open(path, "wb") as file:
            file.write(content[:5])
        raise OSError("No space left on device")

    monkeypatch.setattr(type(epath.Path(tmp_path)), "write_bytes", fill_the_disk)
    with pytest.raises(JaxplanError, match=r"a\.json: the disk is full"):
        files.write_json(tmp_path / "a.json", {"x": 2})
    assert files.read_json(tmp_path / "a.json") == {"x": 1}
    assert [path.name for path in tmp_path.iterdir()] == ["a.json"]
