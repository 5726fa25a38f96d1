import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxplan import InputError
from jaxplan.knowledge.handbooks import read_handbook
from jaxplan.knowledge.outline import LONG
from jaxplan.knowledge.rule_files import read_rules

FACTS = {"Alpha": "q-1", "Beta": "q-2", "Gamma": "q-3"}


def read(folder, name, content):
    (path := folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_handbook(path)


def each(form):
    return "".join(form.format(name, queue, n) for n, (name, queue) in enumerate(FACTS.items(), 1))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.md", "# Queues\n" + each("- {} goes to {}.\n")),
        ("a.md", "Queues\n======\n\n" + each("{2}. {0} goes to {1}\n")),
        ("a.md", "# Queues\n" + each("## {}\n\n* Queue: {}\n* Open: always\n\n")),
        ("a.md", "# Desk\n## Queues\n" + each("- Send {} to the queue {}.\n") + "## Hours\nNone\n"),
        ("a.md", "| Product | Queue |\n|---|---|\n" + each("| {} | {} |\n")),
        ("a.md", "---\ntitle: Queues\n---\n<!-- a\nnote -->\n" + each("{} goes to {}.\n\n")),
        ("a.txt", each("{}: {}\n")),
        (
            "a.md",
            "# Desk\n## Queues\n" + each("- Send {} to {}.\n").replace(" ", "\xa0") + "## B\nNo",
        ),
        ("a.txt", each("    \u2022 {} goes to {}\r\n").encode("utf-16")),
        ("a.txt", each("{}\nQueue: {}\nOpen: always\n\n").encode("utf-8-sig")),
        (
            "NOTES",
            each(
                "{} is a product of ours, whose tickets have always been sent on to\nqueue {}.\n\n"
            ),
        ),
        ("a.md", each("**Where does {} go**\n\n- To {}\n- " + "At once. " * 20 + "\n\n")),
        ("a.md", "- Queues\n" + each("  - {} goes to {}.\n")),
        ("a.txt", each("Q: Where does {} go?\nA: To {}.\n")),
        ("a.txt", each("Where does {} go?\n\nTo {}.\n\n")),
        ("a.json", json.dumps({"title": "Desk"} | FACTS)),
        (
            "a.json",
            json.dumps([{"name": k, "steps": [f"Send it to {v}."]} for k, v in FACTS.items()]),
        ),
        ("a.csv", "topic,description,queue_id\n" + each("{},A product,{}\n")),
        ("a.json", json.dumps(FACTS)),
        ("queues, line 2.json", json.dumps({"title": "Desk"} | FACTS)),
        ("a.jsonl", each('{{"product": "{}", "queue": "{}", "metadata": {{"by": [{{}}]}}}}\n')),
        ("a.json", json.dumps([f"{name} goes to {to}" for name, to in FACTS.items()])),
        ("a.json", json.dumps({name: {"queue": to, "open": True} for name, to in FACTS.items()})),
        (
            "a.json",
            json.dumps({"all": [{"id": 1, "title": k, "content": v} for k, v in FACTS.items()]}),
        ),
        ("a.jsonl", each('{{"product": "{}", "queue": "{}"}}\n')),
        ("a.csv", "Product;Queue\n" + each("{};{}\n")),
    ],
)
def test_each_fact_is_an_entry_of_its_own_however_it_is_kept(tmp_path, name, content):
    entries = [entry for entry in read(tmp_path, name, content) if "q-" in entry.text]
    found = [re.findall(r"Alpha|Beta|Gamma|q-\d", entry.text) for entry in entries]
    assert found == list(map(list, FACTS.items()))
    assert all(entry.source.startswith(name) for entry in entries)


def test_an_entry_has_its_headings_its_lead_and_its_line(tmp_path):
    items = "".join(f"- {word} {'so and so ' * 20}\n" for word in ("Cats", "Dogs", "Fish"))
    text = f"# Shop\n\n## Pets\n\n### Food\n\nNever feed:\n{items}\n"
    text += "## Code\nRun it:\n```\n# no heading\n```"
    *pets, code = read(tmp_path, "shop.md", text)
    assert [(e.title, e.body[:16], e.source) for e in pets] == [
        ("Pets > Food", f"Never feed: {word}", f"shop.md, line {line}")
        for line, word in enumerate(("Cats", "Dogs", "Fish"), 8)
    ]
    assert code.text == "Code: Run it:\n```\n# no heading\n```"


def test_a_table_pasted_from_a_chat_gives_only_its_rows(tmp_path):
    entries = read(tmp_path, "a.csv", "```csv\nname,text\nOld\xa0Oak,Gone\n```\n")
    assert [entry.text for entry in entries] == ["Old Oak: Gone"]


def test_a_bank_under_the_key_rules_is_no_file_of_rules(tmp_path):
    (path := tmp_path / "a.json").write_text('{"rules": [{"title": "Fees", "content": "None."}]}')
    assert [rule["text"] for rule in read_rules(path)] == ["Fees: None."]


def test_a_folder_names_what_it_leaves_out(tmp_path, caplog):
    (tmp_path / "pdf").mkdir()
    (tmp_path / "pdf/SKILL.md").write_text(
        "---\nname: pdf\ndescription: For: forms.\n---\nFill it."
    )
    for name in ("pdf/LICENSE.txt", "pdf/fill.py", ".hidden.md", "late_fees.txt"):
        (tmp_path / name).write_text("Five dollars.")
    assert [(rule["text"], rule["source"]) for rule in read_rules(tmp_path)] == [
        ("late fees: Five dollars.", "late_fees.txt, line 1"),
        ("pdf: For: forms.", "pdf/SKILL.md, line 1"),
        ("pdf: Fill it.", "pdf/SKILL.md, line 5"),
    ]
    assert "pdf/fill.py can't be looked up" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.md", " \n---\n", "has no entry"),
        ("a.json", "{}", "has no entry"),
        ("a.json", '{\n"a": ', "not valid JSON.*line 2"),
        ("a.md", "Fine.\nCaf\u00e9".encode("cp1252"), "line 2: not UTF-8"),
        ("a.pdf", b"%PDF-1.7 text", "no plain text"),
        ("a.jsonl", '{"messages": []}', "line 1 is a chat"),
    ],
)
def test_what_is_no_handbook_is_refused(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, content)


STARTS = st.sampled_from(["", "", "\n", "- ", "  - ", "1. ", "## ", "### ", "> ", "```\n", "| "])
LINES = st.lists(st.tuples(STARTS, st.sampled_from([1, 3, 30, 400]), st.sampled_from(".: ")))


@given(LINES.filter(bool))
def test_no_word_is_lost_and_no_entry_is_long(tmp_path_factory, lines):
    text = "Start.\n\n" + "\n".join(
        start + " ".join(f"w{n}x{k}" for k in range(min(size, 3) if "#" in start else size)) + end
        for n, (start, size, end) in enumerate(lines)
    )
    entries = read(tmp_path_factory.getbasetemp(), "any.md", text)
    assert set(re.findall(r"w\w+", " ".join(e.text for e in entries))) == set(
        re.findall(r"w\w+", text)
    )
    assert max(len(entry.body) for entry in entries) <= 2 * LONG


def test_real_skill_banks_and_lists_give_an_entry_for_each_skill(real_data):
    bank = json.loads((path := real_data / "handbooks/skillrl/alfworld.json").read_text())
    skills = [*bank["general_skills"], *bank["common_mistakes"]]
    skills += (skill for own in bank["task_specific_skills"].values() for skill in own)
    assert len(read_handbook(path)) == len(skills)
    lists = list((real_data / "handbooks/skillzero").glob("*.md"))
    items = sum(len(re.findall(r"^\d+\. ", each.read_text(), re.M)) for each in lists)
    assert len(read_handbook(lists[0].parent)) == items
