"""The expert's reasons, in words that name no particular object or place (model-written)."""

from typing import NamedTuple


class Reason(NamedTuple):
    cue: str
    remedy: str


PLAN = "Left to search, counting down:"

_LIKELIEST = "go to the likeliest kind of place that is in this room and not yet searched"
_CARRY = "carry it to where it is needed"

START = Reason("nothing has been searched yet", _LIKELIEST)
NEXT_KIND = Reason("the search must move on to another kind of place", _LIKELIEST)
NEXT_OF_KIND = Reason(
    "a place lacks what you seek and more of its kind remain", "go to the next one of that kind"
)
SAME_SPOT = Reason("a place is already within reach", "examine it without walking")
OPEN = Reason("the place in front of you is closed", "open it")
TAKE = Reason("what you need is in sight and your hands are free", "take it")
RETURN = Reason("you have seen what you need somewhere else", "go back there")
TO_APPLIANCE = Reason("the thing you hold has not been treated", "carry it to the appliance")
TREAT = Reason("you stand at the appliance with an untreated thing", "treat it there directly")
TO_LAMP = Reason("you hold the thing and know where the light is", _CARRY)
LIGHT = Reason("you hold the thing and the light is in sight", "use the light")
TO_GOAL = Reason("the thing you hold is ready", _CARRY)
DELIVER = Reason("you stand at the destination with a thing that is ready", "put it down there")
PUT_BACK = Reason("you hold something that the task does not need", "put it back")
