"""The programs in the manual of release 2d3ce93, as a user copied them. Never edit these."""

import jaxplan


class Guess(jaxplan.Environment):
    name, splits, max_steps = "guess", ("train", "test"), 7

    def tasks(self, split):
        return [str(n) for n in range(1, 100) if (n % 5 == 0) == (split == "test")]

    def instruction(self):
        return 'Find my number. Reply with "Thought: ..." and then "Action: NUMBER".'

    def reset(self, task):
        self.secret, self.low, self.high = int(task), 1, 99
        return "It is from 1 to 99."

    def step(self, action):
        if not action.isdecimal():
            return jaxplan.Outcome("That is no number.", valid=False)
        if (guess := int(action)) == self.secret:
            return jaxplan.Outcome("Right.", reward=1.0, done=True, success=True)
        if guess < self.secret:
            self.low = max(self.low, guess + 1)
            return jaxplan.Outcome("Higher.")
        self.high = min(self.high, guess - 1)
        return jaxplan.Outcome("Lower.")

    def expert(self):
        return Halver(self)


class Halver(jaxplan.Expert):
    def __init__(self, env):
        self.env = env

    def advise(self):
        low, high = self.env.low, self.env.high  # What the answers told, never the secret.
        return jaxplan.Advice(
            f"It is from {low} to {high}.",
            str((low + high) // 2),
            cue="a range is left",
            remedy="guess its middle",
        )


def best_of_three(setup: jaxplan.AgentSetup):
    async def act(history):
        texts = []
        for seed in range(3):
            sampling = jaxplan.Sampling(temperature=1.0, seed=seed, max_tokens=setup.max_tokens)
            texts.append((await setup.model.generate(history, sampling)).text)
        scores = await setup.model.score(history, texts)
        return jaxplan.Turn(texts[scores.index(max(scores))])

    return act


def hinge(logprobs, rows):
    gain = rows.sum_by_side(logprobs) - rows.reference  # [rows, slots, (chosen, rejected)]
    real = rows.examples >= 0
    losses = (1 - gain[..., 0] + gain[..., 1]).clip(0) * real
    return jaxplan.LossSums(losses.sum(), real.sum(), metrics={})


def get_config():
    config = jaxplan.recipe_config("alfworld_llama8b")
    config.lora.rank = 16
    return config


def get_cells(config):
    return {
        f"beta_{beta}": {"config": {"rpo.beta": beta}, "stages": ["eval_knowself"]}
        for beta in (0.1, config.rpo.beta)
    } | {"eto": {"recipe": "eto_tiny"}}


_STOCK = {"SKU-1": ("kettle", 4), "SKU-2": ("toaster", 0)}


def find(name: str) -> list[str]:
    """Finds kettles, toasters and so on."""
    return [code for code, (product, _) in _STOCK.items() if product in name.lower()]


def stock(item: str) -> int:
    """Stock."""
    if item not in _STOCK:
        raise ValueError("unknown code")
    return _STOCK[item][1]


def order(item: str, count: int) -> str:
    """Orders."""
    return f"Ordered {count} of {item}."
