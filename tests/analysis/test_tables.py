"""Whatever a name holds, each export shows it as text."""

import csv
import io
import re

from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from jaxplan.analysis.estimates import Estimate
from jaxplan.analysis.tables import Table, as_csv, as_latex, as_markdown

NAMES = st.text("ab1 _*`|\\<>&[]()!#$%^~{}=+-@:/;\"'\n", max_size=12)


def table(name):
    rows = [{"run": name, "success": Estimate(0.5, 0.25, 0.75)}, {"run": "other"}]
    return Table("t", "T", rows, {"success": ".0%"})


@given(NAMES)
@example("<b>[a](b) | `c` &amp; __d__")
def test_markdown_as_a_parser_reads_it(name):
    blocks = MarkdownIt("js-default", {"html": True}).parse(as_markdown(table(name)))
    cells = [block.children for block in blocks if block.type == "inline"]
    assert {part.type for cell in cells for part in cell} == {"text"}
    assert ["".join(part.content for part in cell) for cell in cells] == [
        *("run", "success", " ".join(name.split()), "50% (25% to 75%)", "other", "")
    ]


@given(NAMES)
@example(" =1+1")
def test_csv_keeps_every_sign_and_starts_no_formula(name):
    first, second = csv.DictReader(io.StringIO(as_csv(table(name))))
    assert first["run"] in (name, f"'{name}")
    assert not re.match(r"\s*[=+@-]", first["run"])
    assert (first["success low"], second["success"]) == ("0.25", "")


@given(NAMES)
@example(r"\input{a} & 5%")
def test_latex_has_no_live_sign_in_a_cell(name):
    cell, figure = as_latex(table(name)).splitlines()[4].rsplit(" & ", 1)
    escapes = r"\\[&%$#_{}]|\\text(backslash|ascii\w+|less|greater|bar)\{\}|\{[][*]\}"
    assert not set(re.sub(escapes, "", cell)) & set("\\&%$#_{}^~<>|[]*")
    assert figure == r"50\% (25\% to 75\%) \\"
