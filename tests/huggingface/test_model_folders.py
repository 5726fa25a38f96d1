"""Model folders as publishers leave them, and exports as other people's programs find them."""

import asyncio
import io
import json
import os
import shutil

import pytest
import safetensors.numpy
import sentencepiece
import transformers

from jaxplan.cli.main import main
from jaxplan.core.errors import InputError
from jaxplan.core.protocols import Sampling
from jaxplan.core.records import Conversation
from jaxplan.core.turns import SITUATION_TOKENS
from jaxplan.inference.engine import Engine
from jaxplan.model import lora
from jaxplan.model.huggingface.export import write_model
from jaxplan.model.untrained import untrained_tokens
from jaxplan.pipeline.models import fingerprints, source_at
from tests.families import exported, load_in_peft, load_in_torch, write_family
from tests.helpers import chat, flags, logged, opened, write_rows

TALK = chat("go to the box", "take the mug")
TABLES = ("model.embed_tokens.weight", "lm_head.weight")
START, END, SPARE = 1, 2, slice(-20, None)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_family("qwen2", tmp_path_factory.mktemp("qwen2"))


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def edit_json(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def set_rows(folder, tables, rows, value):
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    for name in tables:
        for index in rows:
            tensors[name][index] = value(tensors[name])
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")


def as_base_model(folder):
    """The turn's tokens share a row with the spare ones, as tokens that no text held do."""
    set_rows(folder, TABLES, [START, END, SPARE], lambda table: table[-1])


def sft(model, workdir, talk=TALK, steps=2, rate=1e-2, **more):
    data = write_rows(workdir.with_suffix(".jsonl"), [Conversation(talk).to_json()])
    train = {"steps": steps, "batch_size": 1, "learning_rate": rate, "checkpoint_every": 1}
    paths = map(str, ["--model", model, "--data", data, "--workdir", workdir])
    return main(["sft", *paths, *flags(mesh={"fsdp": 1}, train=train, **more)])


def interrupt(workdir):
    shutil.rmtree(workdir / "checkpoints/sft/2")
    shutil.rmtree(workdir / "stages")


@pytest.mark.parametrize(
    ("tables", "rows", "value", "expected"),
    [
        ((), [], None, []),
        (TABLES, [START, END], lambda table: table[-1] * 1.01, [START, END]),
        (TABLES[:1], [START], lambda table: 1e-20, [START]),
        (TABLES[:1], [END], lambda table: table.mean(0), [END]),
        (TABLES[1:], [START, END], lambda table: table[-1], [END]),
        (TABLES, [0, 9], lambda table: table[-1], []),  # The template has neither.
    ],
)
def test_untrained_tokens_are_told_by_their_rows(folder, tables, rows, value, expected):
    set_rows(folder, tables, rows, value)
    assert untrained_tokens(opened(folder)) == expected


def test_an_adapter_on_a_base_model_learns_to_stop_and_exports_that(folder, tmp_path):
    as_base_model(folder)
    assert sft(folder, tmp_path / "run", steps=40, rate=3e-2, lora={"rank": 8}) == 0
    model = opened(tmp_path / "run")
    assert model.spec.config.adapter.tokens == (START, END)
    reply = asyncio.run(Engine(model, slots=1).generate(TALK[:1], Sampling(max_tokens=20)))
    assert reply.text == TALK[1].content
    for theirs, tokenizer in (
        load_in_torch(exported(tmp_path / "run", tmp_path / "merged")),
        load_in_peft(exported(tmp_path / "run", tmp_path / "adapter", "--adapter")),
    ):
        ids = tokenizer.apply_chat_template([m.to_json() for m in TALK], return_tensors="pt")
        # The template ends with a newline. With the base's rows, 22 tokens would tie.
        assert theirs(**ids).logits[0, -3].softmax(-1)[END] > 0.5
        prompt = ids["input_ids"][:, :-2]
        written = theirs.generate(input_ids=prompt, max_new_tokens=3)[0, prompt.shape[1] :]
        assert written.tolist() == [END]


def test_an_adapter_that_was_started_without_those_rows_resumes(folder, tmp_path, monkeypatch):
    as_base_model(folder)
    talk, run = chat("go", "[Knowledge]go"), tmp_path / "run"
    with monkeypatch.context() as patch:
        patch.setattr(lora, "untrained_tokens", lambda _: [])
        assert sft(folder, run, talk, lora={"rank": 2}) == 0
    losses, config = logged(run), opened(run).spec.config
    interrupt(run)
    assert sft(folder, run, talk, lora={"rank": 2}) == 0
    assert (logged(run), opened(run).spec.config) == (losses, config)


def test_special_markers_keep_their_ids_and_rows_and_export_as_plain_tokens(folder, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"additional_special_tokens": list(SITUATION_TOKENS)})
    tokenizer.save_pretrained(folder)
    ids, before = tokenizer.convert_tokens_to_ids(SITUATION_TOKENS), load_in_torch(folder)[0]
    talk = chat("go", "[Knowledge]<knowledge>take</knowledge>go")
    assert sft(folder, tmp_path / "run", talk, rate=1e-3, lora={"rank": 2}) == 0
    after, theirs = load_in_torch(exported(tmp_path / "run", tmp_path / "out"))
    assert theirs.get_vocab() == tokenizer.get_vocab()
    assert theirs.decode(ids, skip_special_tokens=True) == "".join(SITUATION_TOKENS)
    for name in TABLES:
        moved = (after.state_dict()[name] - before.state_dict()[name]).abs().amax(1)
        assert 0 < moved[theirs.convert_tokens_to_ids("[Knowledge]")] <= moved.max() < 3e-3


def test_a_sentencepiece_file_alone_is_a_tokenizer(tmp_path):
    folder, written = write_family("llama2", tmp_path / "model"), io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["go to the box", "[INST] take the mug [/INST]"]),
        model_writer=written,
        model_type="bpe",
        vocab_size=40,
        minloglevel=2,
    )
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer.model").write_bytes(written.getvalue())
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')
    theirs = sentencepiece.SentencePieceProcessor(model_proto=written.getvalue())
    for source in (folder, exported(folder, tmp_path / "out")):
        tokenizer = source_at(source).chat().tokenizer
        assert tokenizer.encode("take the box", add_special_tokens=False) == theirs.encode(
            "take the box"
        )


@pytest.mark.parametrize(
    ("in_config", "in_generation", "stops"),
    [([5, 7], None, (0, END, 5, 7)), (5, [7, -1], (0, END, 5, 7)), (None, 7, (0, END, 7))],
)
def test_every_eos_token_stops_and_is_exported(folder, tmp_path, in_config, in_generation, stops):
    edit_json(folder / "config.json", eos_token_id=in_config)
    edit_json(folder / "generation_config.json", eos_token_id=in_generation)
    assert source_at(folder).chat().stop_ids == stops
    theirs, _ = load_in_torch(exported(folder, tmp_path / "out"))
    assert theirs.config.eos_token_id == theirs.generation_config.eos_token_id == list(stops)


def test_an_eos_token_that_is_no_number_is_named(folder):
    edit_json(folder / "generation_config.json", eos_token_id="<|im_end|>")
    with pytest.raises(InputError, match=r"generation_config\.json: eos_token_id must be"):
        source_at(folder).chat()


def test_an_export_has_the_spellings_that_transformers_4_reads(folder, tmp_path):
    edit_json(folder / "tokenizer_config.json", extra_special_tokens=["<|im_start|>"])
    write_model(opened(folder), tmp_path, "bfloat16")
    config, settings = (
        json.loads((tmp_path / name).read_text())
        for name in ("config.json", "tokenizer_config.json")
    )
    assert (config["rope_theta"], config["torch_dtype"]) == (500, "bfloat16")
    assert (config["rope_scaling"]["rope_type"], config["rope_scaling"]["factor"]) == ("yarn", 8)
    assert not {"rope_parameters", "extra_special_tokens"} & {*config, *settings}
    assert "<|im_start|>" in settings["additional_special_tokens"]
    assert settings["tokenizer_class"] == "PreTrainedTokenizerFast"
    assert "token_type_ids" not in settings["model_input_names"]


def test_stored_and_exported_files_have_the_umasks_mode(folder, tmp_path):
    (made := tmp_path / "made").mkdir()
    before = os.umask(0o002)
    try:
        assert sft(folder, made / "run", lora={"rank": 2}) == 0
        exported(made / "run", made / "merged")
        exported(made / "run", made / "adapter", "--adapter")
    finally:
        os.umask(before)
    modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in made.rglob("*")}
    assert modes == {(True, 0o775), (False, 0o664)}


def add_token(folder):
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    tokenizer.add_tokens(["<mug>"])
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))


def edit_template(folder):
    path = folder / "chat_template.jinja"
    path.write_text("Be brief." + path.read_text())


@pytest.mark.parametrize(
    ("edit", "key"),
    [
        (edit_template, "model_template"),
        (add_token, "model_tokenizer"),
        (lambda f: edit_json(f / "tokenizer_config.json", eos_token="e"), "model_tokenizer"),
        (lambda f: edit_json(f / "generation_config.json", eos_token_id=9), "model_eos_token_id"),
    ],
)
def test_an_edit_changes_its_own_fingerprint_alone(original, folder, edit, key):
    edit(folder)
    before, after = fingerprints(str(original)), fingerprints(str(folder))
    assert [name for name in before if before[name] != after[name]] == [key]


def test_files_that_are_only_saved_another_way_are_the_same_model(original, folder):
    template = folder / "chat_template.jinja"
    template.write_text(template.read_text() + "\n", encoding="utf-8-sig", newline="\r\n")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        edit_json(folder / name)
    assert fingerprints(str(folder)) == fingerprints(str(original))
    assert source_at(folder).chat().prompt(TALK[:1]) == source_at(original).chat().prompt(TALK[:1])
    edit_json(folder / "tokenizer_config.json", chat_template=template.read_text())
    template.unlink()
    assert fingerprints(str(folder)) == fingerprints(str(original))


def test_a_workdir_refuses_a_model_whose_template_was_edited(folder, tmp_path, capsys):
    play = ["eval", "--model", str(folder), "--env", "frozenlake", "--split", "test"]
    play += ["--method", "plain", "--workdir", str(tmp_path / "eval")]
    play += flags(mesh={"fsdp": 1}, eval={"episodes": 1, "max_steps": 1, "max_tokens": 2})
    run = tmp_path / "run"
    assert (main(play), sft(folder, run, lora={"rank": 2})) == (0, 0)
    prompt = opened(run).chat.prompt(TALK[:1])
    edit_template(folder)
    assert (main(play), sft(folder, run, lora={"rank": 2})) == (2, 2)
    said = capsys.readouterr().err
    assert said.count("model_template: ") == said.count("+Be brief.") == 2
    assert opened(run).chat.prompt(TALK[:1]) == prompt

    # A workdir of format version 1 has a fingerprint of the weights alone.
    data = json.loads((run / "config.json").read_text())["data"]
    edit_json(run / "config.json", data={key: data[key] for key in ("examples", "model")})
    interrupt(run)
    assert sft(folder, run, lora={"rank": 2}) == 2
    assert "trained with another chat template" in capsys.readouterr().err
