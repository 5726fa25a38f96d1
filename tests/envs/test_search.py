import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxplan.envs.search import Collection, Document, terms

TEXTS = st.lists(st.sampled_from(["red", "blue", "mug", "box", "lid"]), min_size=1, max_size=9)


def documents(texts):
    return [Document(str(n), text, {"n": n}) for n, text in enumerate(texts)]


def test_text_is_analysed_as_lucene_does():
    assert terms("The Men's T-Shirts, 3.5oz & running") == ["men", "t", "shirt", "3.5oz", "run"]


@given(st.lists(TEXTS, min_size=1, max_size=12), TEXTS, st.integers(1, 5))
def test_the_ranking_is_bm25s_formula(texts, query, count):
    mean = sum(map(len, texts)) / len(texts)

    def weight(word, text):
        holders, times = sum(word in other for other in texts), text.count(word)
        rarity = math.log(1 + (len(texts) - holders + 0.5) / (holders + 0.5))
        return rarity * times / (times + 0.9 * (0.6 + 0.4 * len(text) / mean))

    scores = [sum(weight(word, text) for word in query) for text in texts]
    found = Collection.in_memory(documents(map(" ".join, texts))).search(" ".join(query), count)
    best = sorted(filter(None, scores), reverse=True)[:count]
    assert [scores[record["n"]] for record in found] == pytest.approx(best, rel=1e-5)


def test_an_index_is_built_once_mapped_and_built_anew_when_its_file_changes(tmp_path):
    builds = []

    def opened():
        def read(summary):
            builds.append(summary)
            return documents((tmp_path / "a").read_text().split(","))

        return Collection.stored([tmp_path / "a"], read)

    (tmp_path / "a").write_text("red mug,,the,blue box")
    assert opened().search("boxes", 5) == opened().search("blue", 5) == [{"n": 3}]
    assert isinstance(opened().index.scores["data"], np.memmap)
    assert (opened().find("1"), opened().find("9"), len(builds)) == ({"n": 1}, None, 1)
    (tmp_path / "a").write_text("blue")
    assert opened().search("blue", 5) == [{"n": 0}]


def test_a_shop_opens_without_jax():
    program = (
        "import sys, jaxplan; jaxplan.make_env('webshop-generated'); print('jax' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
