"""An environment so small that a model of a few thousand parameters half learns it in seconds."""

from jaxplan import Advice, Environment, Episode, Expert, Outcome
from jaxplan.core.action_knowledge import Action, ActionGraph
from jaxplan.core.records import Step

THINGS = ("mug", "pen", "egg", "key", "cup", "pan")
GRAPH = ActionGraph(
    start=("take",),
    actions=(
        Action("take THING", "picks it up", ("wash", "drop")),
        Action("wash THING", "cleans it", ("drop",), needs=("take",)),
        Action("drop THING", "ends the errand", needs=("take",)),
    ),
)


class Errands(Environment, Expert):
    """Take the thing, wash it if the task says so, and drop it. Washing it first works too."""

    name, splits, max_steps = "errands", ("train", "seen", "unseen"), 4

    def tasks(self, split):
        rooms = {"train": range(2), "seen": [2], "unseen": [3]}[split]
        return [f"{room} {how} {t}" for room in rooms for how in ("any", "clean") for t in THINGS]

    def task_type(self, task):
        return task.split()[1]

    def shown_type(self, opening):
        return opening.split()[-2]

    def action_knowledge(self):
        return {"all": GRAPH}

    def instruction(self):
        return "Run the errand."

    def reset(self, task):
        room, how, self.thing = task.split()
        self.left = ["take", "wash"] if how == "clean" else ["take"]
        return f"Room {room}.\nBring {how} {self.thing}"

    def step(self, action):
        verb, _, thing = action.partition(" ")
        if verb == "drop":
            won = thing == self.thing and not self.left
            return Outcome("Dropped.", float(won), done=True, success=won)
        if thing != self.thing or verb not in self.left:
            return Outcome("No.", valid=False)
        self.left.remove(verb)
        return Outcome("Done.")

    def expert(self):
        return self

    def advise(self):
        verb = (*self.left, "drop")[0]
        return Advice("On.", f"{verb} {self.thing}", f"it is time to {verb}", verb)


def episode(task, *actions, success=True, valid=True):
    opening = Errands().reset(task)
    steps = tuple(
        Step("Done." if n else opening, f"Action: {action}", action, valid=valid)
        for n, action in enumerate(actions)
    )
    return Episode(
        *("errands", "train", task, "any", float(success), success, steps, "done"),
        instruction="Run the errand.",
    )
