"""Small models, scripted models, a local server, and a decoder written apart from ours."""

import contextlib
import dataclasses
import functools
import http.server
import json
import threading

import jax
import jax.numpy as jnp
import numpy as np

from jaxplan.core import files
from jaxplan.core.chat import ScoredTokens
from jaxplan.core.protocols import Completion
from jaxplan.core.records import Message
from jaxplan.data.examples import Example
from jaxplan.model.architecture import Compute, dense_config
from jaxplan.model.devices import default_attention
from jaxplan.model.model import ModelSpec, new_model
from jaxplan.model.sharding import make_mesh
from jaxplan.model.sources import read_model
from jaxplan.model.tokenizer import train_tokenizer
from jaxplan.pipeline.models import source_at

SHAPE = {"width": 16, "layers": 2, "heads": 4, "kv_heads": 2, "head_dim": 8, "mlp_width": 32}
WORDS = ["go", "to", "the", "red", "blue", "box", "mug", "take", "open", "1", "2"]


def random_model(*, mesh=None, context=512, dtype="float32", remat="none", **shape):
    """Its weights are large enough that attention and every layer change the result."""
    tokenizer = train_tokenizer([" ".join(WORDS)])
    config = dense_config(vocab_size=len(tokenizer), context=context, **SHAPE | shape)
    spec = ModelSpec(config, Compute(dtype=dtype, remat=remat), mesh or make_mesh(data=1))
    model = new_model(spec, tokenizer, seed=0)
    rng = np.random.default_rng(0)
    params = jax.tree.map(lambda p: p + rng.normal(0, 0.3, p.shape).astype("f"), model.params)
    return dataclasses.replace(model, params=params)


def opened(location, *, frozen=False, dtype="float32", **sizes):
    """A stored model, by default on one device."""
    source = source_at(location)
    compute = Compute(dtype=dtype, attention=default_attention())
    spec = ModelSpec(source.config, compute, make_mesh(**{"data": 1} | sizes))
    return read_model(source, spec, frozen=frozen)


def flags(**sections):
    """`flags(train={"steps": 2})` is `["--config.train.steps=2"]`."""
    return [
        f"--config.{s}.{key}={value}" for s, keys in sections.items() for key, value in keys.items()
    ]


def logged(workdir, key="loss"):
    return [row[key] for row in files.read_jsonl(workdir / "metrics.jsonl")]


def spare(model):
    """A copy for training to use up."""
    return dataclasses.replace(model, params=jax.tree.map(jnp.copy, model.params))


def chat(*contents):
    """Turns that alternate, the user's first."""
    return tuple(Message(("user", "assistant")[n % 2], text) for n, text in enumerate(contents))


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def plain_layers(config, params, tokens, edit=lambda x, layer: x):
    """Each layer's output for one sequence, with a dense causal mask and complex rotations."""
    attention = config.kinds[0].mixer
    n, half = len(tokens), attention.head_dim // 2
    turn = jnp.exp(
        1j * jnp.arange(n)[:, None, None] / attention.rope.theta ** (jnp.arange(half) / half)
    )

    def heads(x, w, norm=None):
        x = (x @ w["kernel"]).reshape(n, -1, attention.head_dim)
        if norm:
            x = rms(x, norm)
            z = (x[..., :half] + 1j * x[..., half:]) * turn
            x = jnp.concatenate([z.real, z.imag], -1)
        return x

    x, outputs = params["embedding"][tokens], []
    for layer in range(config.layers):
        w = jax.tree.map(lambda p, layer=layer: p[layer], params["layers"])
        h = rms(x, w["attention_norm"])
        q, k = heads(h, w["query"], w["query_norm"]), heads(h, w["key"], w["key_norm"])
        attended = jax.nn.dot_product_attention(q, k, heads(h, w["value"]), is_causal=True)
        x = x + attended.reshape(n, -1) @ w["output"]["kernel"]
        h = rms(x, w["mlp_norm"])
        x = (
            x
            + (jax.nn.silu(h @ w["gate"]["kernel"]) * (h @ w["up"]["kernel"])) @ w["down"]["kernel"]
        )
        outputs.append(x := edit(x, layer))
    return jnp.stack(outputs)


def rms(x, norm):
    return x / jnp.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * norm["scale"]


@functools.partial(jax.jit, static_argnums=0)
def plain_logprobs(config, params, tokens):
    """[layer, position, next token]. Callers pad at the end, which a causal model can't see."""
    head = params.get("head", params["embedding"])[: config.vocab_size]
    with jax.default_matmul_precision("highest"):  # An accelerator would round the operands.
        return jax.nn.log_softmax(
            rms(plain_layers(config, params, tokens), params["final_norm"]) @ head.T
        )


def padded(values, length=512):
    return np.pad(values, (0, length - len(values)))


def plain_score(config, params, sequence):
    tokens, weights = padded(sequence.tokens), padded(sequence.weights)
    logprobs = plain_logprobs(config, params, tokens)[-1]
    return (logprobs[np.arange(len(tokens) - 1), tokens[1:]] * weights[1:]).sum()


def branching_examples(seed, *, count, sides, longest=150):
    """Random sequences that branch off each other, with duplicates and prefixes among them."""
    rng = np.random.default_rng(seed)
    pool = [rng.integers(0, 200, 5)]

    def sequence():
        trunk = pool[rng.integers(len(pool))]
        trunk = trunk[: rng.integers(2, len(trunk) + 1)] if rng.random() < 0.8 else trunk
        fresh = rng.integers(0, 200, rng.choice([0, 3, longest]))
        pool.append(np.concatenate([trunk, fresh])[: 2 * longest].astype(np.int32))
        weights = rng.choice([0, 0.25, 1], len(pool[-1])).astype(np.float32)
        weights[0], weights[-1] = 0, 1
        return ScoredTokens(pool[-1], weights)

    return [
        Example(
            tuple(tuple(sequence() for _ in range(rng.choice([1, 1, 2]))) for _ in range(sides)),
            episode=int(rng.integers(3)),
            reference=tuple(rng.normal(-5, 1, sides)),
        )
        for _ in range(count)
    ]


class Scripted:
    """A LanguageModel that gives these replies in turn, or whatever a function returns."""

    def __init__(self, *replies):
        self.replies, self.prompts = list(replies), []

    async def generate(self, messages, sampling):
        self.prompts.append(list(messages))
        reply = (
            self.replies[0](messages, sampling)
            if callable(self.replies[0])
            else self.replies.pop(0)
        )
        return reply if isinstance(reply, Completion) else Completion(sampling.until_stop(reply))


@contextlib.contextmanager
def local_server(respond, headers=None, heard=None):
    """Serves `respond(path, json_body) -> (status, bytes or JSON[, length])` on loopback.

    It sends `headers`, and adds each request's own to the list `heard`.
    """

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if heard is not None:
                heard.append(self.headers)
            status, content, *claimed = respond(self.path, json.loads(body) if body else None)
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(claimed[0] if claimed else len(content)))
            for header in (headers or {}).items():
                self.send_header(*header)
            with contextlib.suppress(ConnectionError):  # The client may have given up.
                self.end_headers()
                self.wfile.write(content)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 128  # Beyond the default of 5, a connection waits for a second.

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def chat_server(reply):
    """An OpenAI-compatible server with one model, which says `reply(request)`.

    It counts a word as a token.
    """

    def respond(path, body):
        if path.endswith("/models"):
            return 200, {"data": [{"id": "only"}]}
        if not path.endswith("/chat/completions"):
            return 404, {"error": "Not found"}
        message = {"role": "assistant", "content": reply(body)}
        usage = {
            "prompt_tokens": sum(len(str(turn["content"]).split()) for turn in body["messages"]),
            "completion_tokens": min(
                len(message["content"].split()), body["max_completion_tokens"]
            ),
        }
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return 200, {"choices": [choice], "usage": usage}

    return local_server(respond)


def recipe_of(name, changes, workdir="unused"):
    """A recipe that has not been checked or run."""
    from jaxplan.methods import REGISTRY
    from jaxplan.pipeline.workdir import Workdir

    return REGISTRY.make_recipe(REGISTRY.recipe_config(name, changes), Workdir(workdir))


def undeclared_files(workdir):
    """The files that stages wrote without declaring them, which a study would not copy."""
    markers = (json.loads(path.read_text()) for path in workdir.glob("stages/*.json"))
    made = tuple(path for marker in markers for path in marker["made"])
    own = ("config.json", "results.json", "metrics.jsonl", ".lock", "stages/", "replies/", "tfds/")
    found = (str(path.relative_to(workdir)) for path in workdir.rglob("*") if path.is_file())
    return [path for path in found if not path.startswith(made + own)]
