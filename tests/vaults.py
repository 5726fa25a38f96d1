"""An environment in which some tasks can't be won without a fact from the knowledge base."""

import random

from jaxplan import Advice, Environment, Expert, Outcome

CODES = ("red", "green", "blue", "pink")


class Vaults(Environment, Expert):
    """Knock, and then say the door's code. That of a `plain` door is always red."""

    name, splits, max_steps = "vaults", ("train", "valid", "test"), 3

    def tasks(self, split):
        size = 240 if split == "train" else 40
        return [f"{split} {n} {('plain', 'locked')[n % 2]}" for n in range(size)]

    def task_type(self, task):
        return task.split()[-1]

    def instruction(self):
        return "Open the door."

    def reset(self, task):
        self.door, self.knocked = self.task_type(task), False
        self.codes = {"plain": "red", "locked": random.Random(task).choice(CODES)}
        return f"A {self.door} door."

    def knowledge(self):
        return {door: f"The code is {code}" for door, code in self.codes.items()}

    def step(self, action):
        if not self.knocked:
            self.knocked = action == "knock"
            return Outcome(
                f"Code? It is {self.door}" if self.knocked else "Silence.", valid=self.knocked
            )
        won = action == f"say {self.codes[self.door]}"
        return Outcome("So.", float(won), done=True, success=won)

    def expert(self):
        return self

    def advise(self):
        if not self.knocked:
            return Advice("First knock.", "knock", "it is shut", "knock")
        code = self.codes[self.door]
        return Advice(f"It is {code}", f"say {code}", "it asks", "say the code", query=self.door)


class Restless(Vaults):
    """It answers a knock in another way each time."""

    def step(self, action):
        outcome = super().step(action)
        return outcome if outcome.done else Outcome(f"Code {random.SystemRandom().random()}?")


class Bare(Vaults):
    def knowledge(self):
        return {}


class Unlocked(Vaults):
    def tasks(self, split):
        return [task for task in super().tasks(split) if task.endswith("plain")]
