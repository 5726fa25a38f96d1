import numpy as np

from jaxplan.analysis import lens, plots
from jaxplan.core.records import Advice
from jaxplan.data.batch import Layout
from jaxplan.methods.knowself.probe import Label, ProbedEpisode
from tests.helpers import chat, padded, plain_logprobs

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
    measured = lens.measure(model, [ProbedEpisode("t", "all", messages, labels)], Layout())

    (sequence,) = model.chat.scored(messages)
    tokens = sequence.tokens.tolist()
    expected = np.exp(plain_logprobs(model.network.config, model.params, padded(tokens)))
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
