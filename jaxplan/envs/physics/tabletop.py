"""Picking, placing and pushing cubes on a table, by primitives with MuJoCo's physics behind them.

It stands in for the ManiSkill primitive-skill tasks of Qian et al. 2026 (arXiv 2601.03905), whose
figures don't compare with its own.
"""

import functools
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from jaxplan.core import images
from jaxplan.core.records import Outcome
from jaxplan.envs import levels
from jaxplan.envs.physics import arranging, chores, cubes
from jaxplan.envs.physics.chores import ZONE_SIDE, written
from jaxplan.envs.physics.control import ControlTask
from jaxplan.envs.physics.cubes import CUBE_SIDE, TABLE_SIDE, point, spot_of
from jaxplan.envs.physics.rendering import SIDE, drawn
from jaxplan.envs.physics.sight import Camera, Stage

CAMERA = Camera((0, -0.89, 1.5), 90, -60, 25)
_FURTHEST = TABLE_SIDE - CUBE_SIDE / 2


class Tabletop(ControlTask):
    name, max_steps, kinds = "tabletop", 15, chores.KINDS
    example_plan = ("pick(20, 30)", "place(40, 10)", "push(10, 20, 30, 20)")
    rules = (
        f"Arrange cubes on a table. A point on it is (x, y) in centimetres, from 0 to {TABLE_SIDE}"
        f": x runs to the right, and y away from you. Cubes are {CUBE_SIDE} cm wide, and zones "
        f"{ZONE_SIDE} cm. There are three actions. pick(x, y) lifts the top cube at that point. "
        "place(x, y) sets the cube that you hold on whatever is there. push(x1, y1, x2, y2) brings "
        "a paddle down behind the first point and slides the cube there to the second, shoving "
        "whatever is in the way. A cube is in a zone if it lies on the table with its centre in "
        "the zone. You must end with nothing held, and you lose if a cube falls off the table."
    )
    legend = "You are told what a camera sees of the table."
    look = (
        "The picture has x along the table's near edge and y along its left edge. Read a cube's "
        "point where its base is. At the start, each is on a crossing of the lines."
    )

    def level(self, task: str) -> chores.Chore:
        kind, split = self.task_type(task), task.partition("/")[0]
        draw = functools.partial(chores.draw_chore, kind=kind, split=split)
        return levels.first_drawn(task, draw)

    def start(self, task: str) -> str:
        self.chore = self.level(task)
        self.table = self.chore.start
        return f"{self.view()}\nTask: {self.chore.wording()}"

    def act(self, action: str) -> Outcome:
        try:
            self.table, remark = self.chore.after(self.table, action)
        except chores.RefusedError as refusal:
            return Outcome(str(refusal), valid=False)
        if fallen := self.table.fallen():
            return Outcome(f"The {fallen[0].name} falls off the table.", done=True)
        if self.chore.is_won(self.table):
            return Outcome("The cubes are where they should be.", 1.0, done=True, success=True)
        return Outcome(f"{remark} {self.view()}".lstrip())

    def view(self) -> str:
        stage, held = self.stage(), self.table.held
        hand = f"You hold {f'the {held.name}' if held else 'nothing'}."
        if self.shows_images:
            return f"The table:\n{images.from_picture(_numbered(drawn(stage, CAMERA)))}\n{hand}"
        return "\n".join(["The table:", *self._listed(stage), hand])

    def stage(self) -> Stage:
        return Stage([*cubes.TABLE, *self.chore.zones, *self.table.cubes])

    def solution(self) -> tuple[str, ...]:
        return arranging.plan(self.chore, self.table)

    def spelled(self, action: str) -> str:
        call = chores.read(action)
        return written(call[0], *call[1]) if call else action

    def shown_type(self, opening: str) -> str:
        return opening.rpartition("Task: ")[2].partition(" ")[0]

    def admissible_actions(self) -> Sequence[str]:
        """Lists a few of the actions: those that aim at a cube or zone, or 10 cm from a cube."""
        spots = sorted({arranging.on_table(spot_of(cube)) for cube in self.table.cubes})
        zones = [spot_of(zone) for zone in self.chore.zones]
        near = {spot: _ten_from(spot) for spot in spots}
        if self.table.held:
            places = [*zones, *spots, *(end for ends in near.values() for end in ends)]
            return [written("place", *spot) for spot in dict.fromkeys(places)]
        pushes = [(spot, end) for spot in spots for end in dict.fromkeys([*zones, *near[spot]])]
        return [
            *(written("pick", *spot) for spot in spots),
            *(written("push", *spot, *end) for spot, end in pushes if spot != end),
        ]

    def origin(self, split: str) -> str:
        return "generated MuJoCo tables, a stand-in for ManiSkill's primitive-skill tasks"

    def _listed(self, stage: Stage) -> list[str]:
        """Describes what is in view, in the order of the names, which tells nothing of the goal."""
        seen, lines = stage.seen(CAMERA), []
        for cube in filter(seen.__contains__, self.table.cubes):
            if below := cubes.support(cube, self.table):
                lies = f"on the {below.name}" if below in seen else "on something hidden"
            else:
                lies = "on the table" if cubes.is_on_table(cube) else "leaning on something"
            lines.append(f"- {cube.name} at {spot_of(cube)}, {lies}")
        zones = filter(seen.__contains__, self.chore.zones)
        return [*sorted(lines), *(f"- {zone.name} at {spot_of(zone)}" for zone in zones)]


class TabletopInPictures(Tabletop):
    name, shows_images = "tabletop-image", True


def _ten_from(spot: cubes.Spot) -> list[cubes.Spot]:
    """The points 10 cm away along the axes where a cube would be wholly on the table."""
    x, y = spot
    around = ((x + 10, y), (x - 10, y), (x, y + 10), (x, y - 10))
    return [end for end in around if CUBE_SIDE / 2 <= min(end) <= max(end) <= _FURTHEST]


def _numbered(picture: Image.Image) -> Image.Image:
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(12)
    for at in range(0, TABLE_SIDE + 1, 10):
        text = str(at) if at < TABLE_SIDE else None
        for axis, spot in (("x", (at, -6)), ("y", (-4, at))):
            x, y = CAMERA.projected(point(spot, 0))
            pen.text((x * SIDE, y * SIDE), text or axis, "white", font, anchor="mm")
    return picture
