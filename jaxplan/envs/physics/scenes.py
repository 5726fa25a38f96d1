"""Spatial questions on generated 3D scenes, where a world model renders the true new view.

They stand in for the visual questions of Qian et al. 2026 (arXiv 2601.03905), whose figures don't
compare with their own.
"""

from collections.abc import Sequence

from jaxplan.core import images
from jaxplan.envs import levels
from jaxplan.envs.physics import puzzles, viewpoints
from jaxplan.envs.physics.control import Staged
from jaxplan.envs.physics.puzzles import DRAWS, GROUND, OPTIONS
from jaxplan.envs.physics.rendering import drawn
from jaxplan.envs.physics.sight import described
from jaxplan.envs.questions.env import Question, VisualQuestions

_STEP_SIZES = (
    f"A move is {viewpoints.STRIDE:g} m. A turn is {viewpoints.ANGLE} degrees, and so is an orbit "
    "about the scene's centre."
)
_IN_WORDS = (
    "Here an image is given in words: what is in view from left to right, and where it is from "
    "you in metres."
)


class Scenes(Staged, VisualQuestions):
    name, kinds, shows_images = "scenes", tuple(DRAWS), True
    camera_actions = viewpoints.CAMERA_ACTIONS
    example_plan = ("orbit left", "orbit left", "move forward", "turn right")

    def level(self, task: str) -> tuple[puzzles.Puzzle, int]:
        """A puzzle, and the place of its right option. Within each kind, the places take turns."""
        draw, slot = DRAWS[self.task_type(task)], levels.number_of(task) // len(DRAWS) % OPTIONS
        return levels.first_drawn(task, lambda rng: draw(rng, slot)), slot

    def question(self, task: str) -> Question:
        puzzle, slot = self.level(task)
        self.stage = puzzles.staged(puzzle.solids)
        options = (*puzzle.others[:slot], puzzle.answer, *puzzle.others[slot:])
        return Question(puzzle.question, (self.view(()),), options, slot)

    def view(self, moves: Sequence[str]) -> str:
        camera = viewpoints.camera_after(moves)
        if self.shows_images:
            return images.from_picture(drawn(self.stage, camera))
        return described(self.stage, camera, GROUND)

    def simulation_note(self) -> str:
        return f"{super().simulation_note()} {_STEP_SIZES}"

    def origin(self, split: str) -> str:
        return "generated MuJoCo scenes, a stand-in for spatial question benchmarks"


class ScenesInWords(Scenes):
    name, shows_images = "scenes-text", False

    def instruction(self) -> str:
        return f"{super().instruction()} {_IN_WORDS}"
