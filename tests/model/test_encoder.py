"""Sentence embeddings, against `transformers`."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers

from jaxplan import InputError
from jaxplan.knowledge.embeddings import embedding_index
from jaxplan.model.encoder import DEFAULT_ENCODER, Encoder, _folder

TEXTS = ["", "Refunds take five days.", "Wie bitte? 你好", "A mug is kept in the cabinet. " * 9]
ENTRIES = (
    ("", "A refund reaches the customer's card within five days."),
    ("luggage", "Each traveller may check one suitcase of 23 kg."),
    ("", "The shop opens at nine. " * 80 + "Dogs and cats must stay outside. " * 40),
)


@pytest.fixture(scope="module")
def folder(needed):
    try:
        return _folder(DEFAULT_ENCODER)
    except InputError as error:
        needed(False, str(error))


def edited(folder, tmp_path, name, change):
    copy = shutil.copytree(folder, tmp_path / "encoder")
    (copy / name).write_text(json.dumps(change(json.loads((copy / name).read_text()))))
    return str(copy)


def test_mean_and_first_token_embeddings_are_those_of_transformers(folder, tmp_path):
    batch = transformers.AutoTokenizer.from_pretrained(folder)(
        TEXTS, padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        hidden = transformers.BertModel.from_pretrained(folder)(**batch).last_hidden_state
    modes = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    by_first = edited(folder, tmp_path, "1_Pooling/config.json", lambda own: own | modes)
    summed = (hidden * batch["attention_mask"][..., None]).sum(1)
    for source, pooled in ((DEFAULT_ENCODER, summed), (by_first, hidden[:, 0])):
        expected = torch.nn.functional.normalize(pooled)
        np.testing.assert_allclose(np.concatenate(Encoder(source)(TEXTS)), expected, atol=1e-5)


def test_an_entry_is_found_by_meaning_even_at_the_end_of_a_long_text(folder):
    nearness = embedding_index(DEFAULT_ENCODER)(ENTRIES)
    queries = ["when do I get my money back", "bag weight limit", "are pets allowed in", "quasars"]
    assert [n.argmax() if n.any() else None for n in map(nearness, queries)] == [0, 1, 2, None]


@pytest.mark.parametrize(
    ("name", "change", "named"),
    [
        ("config.json", lambda own: own | {"model_type": "mpnet"}, "model_type=mpnet"),
        ("modules.json", lambda own: [*own, {"type": "models.Dense"}], "models.Dense"),
        ("1_Pooling/config.json", lambda own: own | {"pooling_mode_max_tokens": True}, "max_tok"),
    ],
)
def test_an_encoder_of_another_kind_is_refused_by_name(folder, tmp_path, name, change, named):
    with pytest.raises(InputError, match=named):
        Encoder(edited(folder, tmp_path, name, change))


def test_a_folder_that_is_no_encoder_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"has no config\.json"):
        Encoder(str(tmp_path))
