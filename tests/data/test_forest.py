import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxplan.core.chat import ScoredTokens
from jaxplan.core.records import Pair
from jaxplan.data.batch import PackingConfig, forest_batch
from jaxplan.data.examples import Example, tokenise
from jaxplan.data.forest import forest_size, grow
from jaxplan.data.packing import choose_lengths, pack
from jaxplan.data.scoring import score_examples
from jaxplan.model.sharding import make_mesh
from tests.helpers import branching_examples, chat


@given(
    st.lists(st.lists(st.sampled_from([0, 1, 256]), min_size=1, max_size=6), min_size=1, max_size=8)
)
def test_each_token_attends_to_exactly_its_own_prefix(lists):
    sequences = [np.array(tokens, np.int32) for tokens in lists]
    forest = grow(sequences, 64)
    assert forest_size(sequences) == len({tuple(s[: n + 1]) for s in lists for n in range(len(s))})
    for sequence, path in zip(lists, forest.paths, strict=True):
        assert forest.tokens[path].tolist() == sequence
        for depth, i in enumerate(path):
            assert forest.positions[i] == depth
            assert [j for j in range(64) if j <= i < forest.ends[j]] == path[: depth + 1].tolist()


@given(st.integers(0, 10_000), st.sampled_from([128, 512, 2048]), st.integers(1, 3))
def test_every_example_is_laid_out_once_with_all_of_its_weight(seed, row_tokens, shards):
    examples = branching_examples(seed, count=9, sides=2)
    batch = forest_batch(
        examples, PackingConfig(row_tokens=row_tokens), mesh=make_mesh(data=shards), slots=9
    )
    placed = batch.micro_batches.examples[: batch.used]
    assert sorted(placed[placed >= 0]) == list(range(9))
    weight = sum(s.weights.sum() for e in examples for side in e.sides for s in side)
    assert batch.micro_batches.weights[: batch.used].sum() == weight


def episode_pairs(model, steps):
    talk = chat(*[f"take the red mug {'box ' * 20}{n}" for n in range(2 * steps)])
    wrong = chat("", "open the box")[1:]
    pairs = [Pair(talk[:n], talk[n : n + 1], wrong) for n in range(1, 2 * steps, 2)]
    return tokenise(pairs, model.chat, context=512)


def test_an_episodes_pairs_share_one_row(model):
    examples = episode_pairs(model, 6)
    batch = forest_batch(examples, PackingConfig(row_tokens=512), mesh=make_mesh(data=1), slots=6)
    separate = sum(len(side[0].tokens) for example in examples for side in example.sides)
    assert batch.used == 1
    assert separate > 4 * batch.micro_batches.tokens.shape[-1]


def test_an_example_scores_the_same_alone_and_in_a_batch(model):
    examples = branching_examples(1, count=70, sides=2, longest=30)
    together = score_examples(model, examples, PackingConfig(row_tokens=256))
    for index in (0, 33, 69):
        alone = score_examples(model, [examples[index]], PackingConfig(row_tokens=256))
        np.testing.assert_allclose(alone[0], together[index], rtol=1e-5)


def batch_of_one(length):
    tokens = np.random.default_rng(length).integers(10_000, size=length).astype(np.int32)
    return [Example(((ScoredTokens(tokens, np.ones(length, np.float32)),),))]


def test_a_long_run_gets_the_lengths_that_pad_least_and_a_short_one_a_single_length():
    sample, options = (
        [batch_of_one(n) for n in (500, 1200, 1700)],
        {"longest": 4096, "rows_at_once": 1},
    )
    assert choose_lengths(sample, batches=1000, **options) == (512, 1280, 1792)
    assert choose_lengths(sample, batches=3, **options) == (1792,)


def test_an_example_longer_than_every_chosen_length_gets_a_row_that_holds_it():
    assert pack(batch_of_one(1700), (512, 1280), rows_at_once=1) == (2048, [[0]])
