"""`sft` and `rpo`, in full and with LoRA, against the same training written in PyTorch."""

import shutil

import numpy as np
import pytest
import torch
import transformers

from jaxplan.cli.main import main
from jaxplan.core.records import Conversation, Pair
from jaxplan.data.batch import PackingConfig
from jaxplan.data.examples import tokenise
from jaxplan.data.scoring import score_examples
from jaxplan.model.architecture import PROJECTIONS, Adapter
from jaxplan.model.huggingface.export import write_adapter, write_model
from jaxplan.model.lora import with_adapter
from jaxplan.model.vocabulary import with_situation_tokens
from tests.families import (
    exported,
    load_in_peft,
    load_in_torch,
    torch_logprobs,
    torch_turn_logprobs,
    write_family,
)
from tests.helpers import chat, flags, logged, opened, write_rows

STEPS, RATE, BETA, ALPHA = 4, 3e-3, 0.1, 0.7
TALKS = [
    chat("go to the box " * 4, f"take the mug {n}", "the mug is red", "[Knowledge]go " * n + "box")
    for n in range(1, 5)
]
PAIRS = [Pair(talk[:3], talk[3:], chat("", f"take {n}")[1:]) for n, talk in enumerate(TALKS)]
ONE_DEVICE = flags(mesh={"fsdp": 1}, model={"dtype": "float32"}, train={"row_tokens": 256})


def train(objective, model, workdir, **more):
    rows = [Conversation(talk) for talk in TALKS] if objective == "sft" else PAIRS
    data = write_rows(workdir.with_suffix(".jsonl"), [row.to_json() for row in rows])
    how = {"steps": STEPS, "batch_size": 2, "learning_rate": RATE, "shuffle": "none"}
    settings = flags(
        train=how | {"schedule": "constant", "warmup": 0},
        rpo={"beta": BETA, "alpha": ALPHA} if objective == "rpo" else {},
        **more,
    )
    paths = ["--model", model, "--data", data, "--workdir", workdir]
    return main([objective, *map(str, paths), *ONE_DEVICE, *settings])


def torch_training(objective, model, tokenizer):
    """The loss of each step, with one sequence at a time."""

    def turn(messages):
        return torch_turn_logprobs(model, tokenizer, messages)

    def gap(pair):
        return turn(pair.prompt + pair.chosen).sum() - turn(pair.prompt + pair.rejected).sum()

    def pair_loss(n):
        dpo = -torch.nn.functional.logsigmoid(BETA * (gap(PAIRS[n]) - reference[n]))
        return dpo - ALPHA * turn(TALKS[n]).mean()

    trained = [p for p in model.parameters() if p.requires_grad]
    optimizer, losses = torch.optim.AdamW(trained, RATE, weight_decay=0), []
    reference = [gap(pair).item() for pair in PAIRS]
    for step in range(STEPS):
        batch = [(2 * step + n) % len(TALKS) for n in range(2)]
        if objective == "sft":
            loss = -torch.cat([turn(TALKS[n][:end]) for n in batch for end in (2, 4)]).mean()
        else:
            loss = torch.stack([pair_loss(n) for n in batch]).mean()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        losses.append(loss.item())
    return losses


def our_scores(source):
    model = opened(source)
    examples = tokenise([Conversation(talk) for talk in TALKS], model.chat, context=512)
    return score_examples(model, examples, PackingConfig(row_tokens=256))[:, 0]


def torch_scores(model, tokenizer):
    return [
        sum(torch_turn_logprobs(model, tokenizer, talk[:end]).sum().item() for end in (2, 4))
        for talk in TALKS
    ]


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    """Gemma 2 has a tied head, scaled embeddings, caps and a window. Qwen 2 has an untied head."""
    folder = tmp_path_factory.mktemp("bases")
    return {name: write_family(name, folder / name) for name in ("gemma2", "qwen2")}


@pytest.mark.parametrize(("objective", "family"), [("sft", "gemma2"), ("rpo", "qwen2")])
@pytest.mark.slow
def test_training_all_weights_follows_pytorch(bases, tmp_path, objective, family):
    (start := tmp_path / "start").mkdir()
    write_model(with_situation_tokens(opened(bases[family])), start, "float32")
    theirs = load_in_torch(start)
    assert train(objective, bases[family], tmp_path / "run") == 0
    np.testing.assert_allclose(
        logged(tmp_path / "run"), torch_training(objective, *theirs), rtol=1e-4
    )
    ours = load_in_torch(exported(tmp_path / "run", tmp_path / "out"))
    np.testing.assert_allclose(torch_scores(*ours), torch_scores(*theirs), rtol=1e-3)


@pytest.fixture(scope="module", params=[("rpo", "gemma2"), ("sft", "qwen2")], ids="-".join)
def adapted(request, bases, tmp_path_factory):
    (objective, family), folder = request.param, tmp_path_factory.mktemp("adapted")
    assert train(objective, bases[family], folder / "run", lora={"rank": 4, "alpha": 12}) == 0
    return objective, bases[family], folder / "run"


def test_training_an_adapter_and_its_new_tokens_follows_peft(adapted, tmp_path):
    objective, base, workdir = adapted
    adapter = Adapter(rank=4, alpha=12.0, targets=PROJECTIONS)
    start = with_situation_tokens(with_adapter(opened(base), adapter, seed=0))
    write_adapter(start, start.spec.config.adapter, tmp_path, "float32")
    theirs = load_in_peft(tmp_path, is_trainable=True)
    np.testing.assert_allclose(logged(workdir), torch_training(objective, *theirs), rtol=1e-4)
    trained = opened(workdir)
    for table in trained.spec.config.tables:
        moved = np.abs(trained.params[f"{table}_rows"] - start.params[f"{table}_rows"])
        assert moved[3].max() > RATE  # [Knowledge]
        np.testing.assert_array_equal(trained.params[table], start.params[table])


def test_an_adapter_scores_the_same_in_peft_and_merged(adapted, tmp_path):
    workdir = adapted[2]
    in_peft = load_in_peft(exported(workdir, tmp_path / "adapter", "--adapter"))
    merged = load_in_torch(exported(workdir, tmp_path / "merged"))
    for theirs in (in_peft, merged):
        np.testing.assert_allclose(torch_scores(*theirs), our_scores(workdir), rtol=1e-5)


def test_adapters_hold_their_base_once_and_store_none_of_it(adapted, tmp_path):
    _, base, workdir = adapted
    assert train("sft", base, tmp_path / "other", lora={"rank": 2, "targets": "value,query"}) == 0
    one, other = opened(workdir), opened(tmp_path / "other")
    assert one.params["embedding"] is other.params["embedding"]
    assert one.params["layers"]["up"]["kernel"] is other.params["layers"]["up"]["kernel"]
    assert set(other.params["layers"]["up"]) == {"kernel"}
    stored = (tmp_path / "other/checkpoints/sft" / str(STEPS) / "params/_METADATA").read_text()
    assert "lora_a" in stored
    assert "kernel" not in stored


def test_an_adapter_goes_on_training_and_refuses_to_become_another(adapted, tmp_path, capsys):
    workdir = adapted[2]
    assert train("rpo", workdir, tmp_path / "other", lora={"rank": 8}) == 2
    assert "adapter of rank 4" in capsys.readouterr().err
    assert train("rpo", workdir, tmp_path / "run") == 0
    assert opened(tmp_path / "run").spec.config == opened(workdir).spec.config
    assert logged(tmp_path / "run", "dpo")[0] == pytest.approx(np.log(2), abs=1e-4)


def test_an_adapter_whose_base_is_gone_or_changed_says_so(adapted, tmp_path, capsys):
    moved = shutil.copytree(adapted[2], tmp_path / "run")
    description = next(moved.glob("checkpoints/*/model.json"))
    description.write_text(description.read_text().replace(str(adapted[1]), str(tmp_path / "base")))
    for problem in ("There is no model at", "other weights are there now"):
        assert main(["export", str(moved), str(tmp_path / "out"), *ONE_DEVICE]) == 2
        assert problem in capsys.readouterr().err
        write_family("qwen3", tmp_path / "base")


def test_frozen_weights_in_bfloat16_score_as_float32_ones_do_in_it(bases):
    wide, narrow = (opened(bases["gemma2"], dtype="bfloat16", frozen=f) for f in (False, True))
    assert (wide.params["embedding"].dtype, narrow.params["embedding"].dtype) == (
        "float32",
        "bfloat16",
    )
    examples = tokenise([Conversation(talk) for talk in TALKS], wide.chat, context=512)
    scores = [
        score_examples(model, examples, PackingConfig(row_tokens=256))[:, 0]
        for model in (wide, narrow)
    ]
    np.testing.assert_allclose(*scores, rtol=2e-3)
    np.testing.assert_allclose(scores[0], our_scores(bases["gemma2"]), rtol=0.02)


def test_a_tiny_model_exports_as_one_that_transformers_loads(tmp_path, capsys):
    assert train("sft", "tiny", tmp_path / "run", tiny={"layers": 2, "width": 32}) == 0
    theirs, tokenizer = load_in_torch(exported(tmp_path / "run", tmp_path / "out"))
    (sequence,) = opened(tmp_path / "run").chat.scored(TALKS[0])
    ids = tokenizer.apply_chat_template([m.to_json() for m in TALKS[0]])["input_ids"]
    assert ids == sequence.tokens.tolist()
    expected = torch_logprobs(theirs, ids).detach().numpy() @ sequence.weights[1:]
    assert our_scores(tmp_path / "run")[0] == pytest.approx(expected, abs=1e-4)
    assert our_scores(tmp_path / "out")[0] == pytest.approx(expected, abs=1e-4)
    half = exported(tmp_path / "run", tmp_path / "half", "--dtype", "bfloat16")
    assert transformers.AutoModelForCausalLM.from_pretrained(half).dtype == torch.bfloat16
    for arguments, problem in (
        ([half], "not an empty folder"),
        ([tmp_path / "a", "--adapter"], "no adapter"),
    ):
        assert main(["export", *map(str, [tmp_path / "run", *arguments]), *ONE_DEVICE]) == 2
        assert problem in capsys.readouterr().err
