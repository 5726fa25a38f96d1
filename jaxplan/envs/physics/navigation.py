"""First-person navigation in generated rooms.

It stands in for the AI2-THOR task of Qian et al. 2026 (arXiv 2601.03905), whose figures don't
compare with its own.
"""

import functools
from collections.abc import Sequence

from jaxplan.core import images
from jaxplan.core.records import Outcome
from jaxplan.envs import levels
from jaxplan.envs.physics import rooms
from jaxplan.envs.physics.control import ControlTask
from jaxplan.envs.physics.rendering import drawn
from jaxplan.envs.physics.rooms import ACTIONS, REACH, STRIDE
from jaxplan.envs.physics.sight import described


class Navigation(ControlTask):
    name, max_steps, kinds = "navigation", 25, (rooms.IN_VIEW, rooms.OUT_OF_VIEW)
    example_plan = ("turn left", "move forward", "move right")
    rules = (
        f"You are in a room. Get within {REACH:g} m of the object that your task names, with "
        f"nothing in between. An action is one of: {', '.join(ACTIONS)}. A move goes {STRIDE} m "
        "and keeps your heading, and a turn is 90 degrees. You are 0.4 m wide, and walls, "
        "partitions, benches and objects block you."
    )
    legend = "You are told what is in view from left to right, and where it is from you in metres."
    look = f"You are shown your view, which is 90 degrees wide. A floor tile is {STRIDE} m wide."

    def level(self, task: str) -> rooms.Level:
        draw = functools.partial(rooms.draw_level, kind=self.task_type(task))
        return levels.first_drawn(task, draw)

    def start(self, task: str) -> str:
        level = self.level(task)
        self.room, self.pose = level.room, level.start
        return f"{self.view()}\nTask: go to the {level.target.name}."

    def act(self, action: str) -> Outcome:
        if action not in ACTIONS:
            return Outcome(f"That is no action. Give one of: {', '.join(ACTIONS)}.", valid=False)
        before, self.pose = self.pose, self.room.after(self.pose, action)
        if self.pose.cell in self.room.goals:
            return Outcome(f"You reach the {self.room.target.name}.", 1.0, done=True, success=True)
        bump = "Something is in the way, so you stay where you are. " if self.pose == before else ""
        return Outcome(bump + self.view())

    def view(self) -> str:
        stage, camera = self.room.stage, self.pose.camera()
        if self.shows_images:
            return f"You see:\n{images.from_picture(drawn(stage, camera))}"
        return f"You see:\n{described(stage, camera, rooms.FLOOR)}"

    def solution(self) -> tuple[str, ...]:
        return self.room.route(self.pose)

    def spelled(self, action: str) -> str:
        action = action.replace("_", " ").replace("backward", "back").replace("ahead", "forward")
        return f"move {action}" if f"move {action}" in ACTIONS else action

    def admissible_actions(self) -> Sequence[str]:
        return ACTIONS

    def origin(self, split: str) -> str:
        return "generated MuJoCo rooms, a stand-in for AI2-THOR navigation"


class NavigationInPictures(Navigation):
    name, shows_images = "navigation-image", True
