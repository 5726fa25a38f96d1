import jax
import numpy as np
import pytest

import jaxplan
from jaxplan import InputError
from jaxplan.analysis import lens, patching, plots, probing
from jaxplan.analysis.frames import Layers
from jaxplan.core.records import Advice
from jaxplan.data.batch import PackingConfig
from jaxplan.data.scoring import read_examples_with
from jaxplan.methods.knowself.lens import steps_of
from jaxplan.methods.knowself.probe import Label, ProbedEpisode
from tests.helpers import WORDS, chat, padded, plain_layers, plain_logprobs, rms

ADVICE = Advice("go", "take mug", "", "")
PLAIN = "Thought: go\nAction: take mug"
TURNS = {
    "fast": PLAIN,
    "slow": "Action: open box\n[Reflection]<reflection>red</reflection>\nAction: take mug",
    "knowledgeable": f"[Knowledge]<knowledge>blue</knowledge>\n{PLAIN}",
}


def test_the_lens_reads_each_layer_where_each_choice_is_made(model):
    messages = chat(*(text for turn in TURNS.values() for text in ("the box", turn)))
    labels = tuple(
        Label(2 * n + 1, situation, ADVICE, "Action: open box", "open box")
        for n, situation in enumerate(TURNS)
    )
    steps = lens.Steps.of(model, steps_of([ProbedEpisode("t", "all", messages, labels)]))
    measured = lens.measure(model, steps, PackingConfig())

    (sequence,) = model.chat.scored(messages)
    tokens = sequence.tokens.tolist()
    expected = np.exp(plain_logprobs(model.spec.config, model.params, padded(tokens)))
    header, end, think, newline, know, reflect = map(
        model.chat.tokenizer.convert_tokens_to_ids,
        ("<|assistant|>", "<|end|>", "T", "Ċ", "[Knowledge]", "[Reflection]"),
    )
    openings = [n for n, token in enumerate(tokens) if token == header]
    decisions = [tokens.index(end, start) - 1 for start in openings]
    decisions[1] = tokens.index(reflect) - 2
    for step, (opening, decision) in enumerate(zip(openings, decisions, strict=True)):
        at_opening, after_action = measured.probabilities[step].swapaxes(0, 1)
        np.testing.assert_allclose(
            at_opening, expected[:, opening, [think, know, reflect]], rtol=1e-3
        )
        np.testing.assert_allclose(
            after_action, expected[:, decision, [end, know, newline]], rtol=1e-3
        )

    summary = measured.summary()
    row = next(r for r in summary if (r["situation"], r["choice"]) == ("slow", "knowledge"))
    assert row["mean"] == measured.probabilities[1, :, 0, 1].tolist()
    knowledge_panel = plots.lens_figure(summary, "").axes[1]
    assert knowledge_panel.lines[1].get_ydata().tolist() == row["mean"]


def two_steps(number):
    """A rule is needed after "red", which is the first step in every other episode."""
    kinds = ("fast", "knowledgeable")[:: 1 if number % 2 else -1]
    seen = [f"{WORDS[number]} {'blue' if kind == 'fast' else 'red'}" for kind in kinds]
    messages = chat(seen[0], TURNS[kinds[0]], seen[1], TURNS[kinds[1]])
    labels = (Label(2 * n + 1, kind, ADVICE, PLAIN, "take mug") for n, kind in enumerate(kinds))
    return ProbedEpisode(f"t{number}", "all", messages, tuple(labels))


def test_states_and_patches_in_a_forest_are_those_of_each_prompt_alone(model):
    episodes, config, params = list(map(two_steps, range(3))), model.spec.config, model.params
    steps = lens.Steps.of(model, steps_of(episodes))
    prompts = [model.chat.prompt(case.history) for each in episodes for case in each.cases()]

    @jax.jit
    def states_at(tokens, last, layer=-1, state=0.0):
        def edit(hidden, number):
            return hidden.at[last].set(jax.numpy.where(number == layer, state, hidden[last]))

        return plain_layers(config, params, tokens, edit)[:, last]

    def states(step, *patch):
        return states_at(padded(prompts[step], 128), len(prompts[step]) - 1, *patch)

    read = read_examples_with(probing.read_states, model, steps.examples, PackingConfig())
    np.testing.assert_allclose(read[:, 0], list(map(states, range(6))), atol=2e-3)

    # The first patched prompt is the start of the second, which must not feel its patch.
    pairs = [(0, 3), (1, 4), (5, 0)]
    asks = model.chat.encode("[Knowledge]")[0]
    head = params.get("head", params["embedding"])[: config.vocab_size]
    patched = patching.patched(model, steps, pairs, PackingConfig())
    for (own, source), row in zip(pairs, patched, strict=True):
        for layer, chance in enumerate(row):
            final = rms(states(own, layer, states(source)[layer])[-1], params["final_norm"])
            assert chance == pytest.approx(float(jax.nn.softmax(final @ head.T)[asks]), rel=2e-3)


def test_the_frames_agree_with_each_other_and_say_what_they_lack(model):
    layers = Layers(model, steps_of(map(two_steps, range(10))), PackingConfig())
    steps = layers.steps().query("position == 'opening' and situation == 'fast'")
    summary = layers.summary().query("position == 'opening' and situation == 'fast'")
    means = summary.query("choice == 'knowledge'")["mean"].tolist()
    assert steps.groupby("layer").knowledge.mean().tolist() == pytest.approx(means)
    assert layers.patching().query("layer == 2").effect.tolist() == pytest.approx([1, 1], abs=1e-2)
    probes = layers.probes()
    assert set(probes.situation) == {"knowledgeable"}
    last = probes.query("layer == 2").set_index("reader").auroc
    assert last["probe"] > 0.8 > last["shuffled"]
    with pytest.raises(InputError, match=r"lens\.episodes"):
        Layers(model, steps_of([two_steps(0)]), PackingConfig()).probes()


def test_the_lens_on_plain_rows_reads_the_steps_that_their_markers_show(model):
    slow = f"{PLAIN}\n[Reflection]<reflection>red</reflection>\nAction: take mug"
    said = (TURNS["knowledgeable"], "Action: a slip", slow, PLAIN)
    messages = list(chat(*(text for turn in said for text in ("the box", turn))))
    messages[3] = messages[3].unlearned()
    situations = {1: "knowledgeable", 5: "slow", 7: "fast"}
    labels = tuple(Label(n, kind, ADVICE, PLAIN, "take mug") for n, kind in situations.items())
    labelled = steps_of([ProbedEpisode("t", "all", tuple(messages), labels)])
    expected = Layers(model, labelled, PackingConfig()).steps()
    rows = [{"task": "t", "messages": [message.to_json() for message in messages]}]
    read = jaxplan.lens(model, rows, row_tokens=1024).steps()
    assert read.step.unique().tolist() == [1, 3, 4]
    assert read.drop(columns="step").equals(expected.drop(columns="step"))


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([], "no assistant turn"),
        ("chats.jsonl", "list of prompts or rows"),
        ([{"prompt": "go", "chosen": "a", "rejected": "b"}], r"rows\[0\].*a pair"),
        ([{"prompt": "go " * 600, "completion": "a"}], r"Step 1 of rows\[0\].*context is 512"),
    ],
)
def test_rows_that_the_lens_cannot_read_are_refused(model, rows, cause):
    with pytest.raises(InputError, match=cause):
        jaxplan.lens(model, rows)
