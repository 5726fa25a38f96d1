import pytest

from jaxplan import InputError, Message
from jaxplan.core.records import Conversation, ToolCall
from jaxplan.envs import environment_maker
from jaxplan.envs.recorded import Recorded, recording
from jaxplan.rollout.demonstrate import DemonstrationSpec, demonstrate
from tests.errands import Errands
from tests.helpers import chat

CALL = ToolCall("stock", {"item": "mug"})


def calling(*calls):
    return Conversation(
        (
            *(Message("system", "Help."), Message("user", "Any mugs?")),
            Message("assistant", "", reasoning="I must look.", tool_calls=calls),
            *(Message("tool", "3") for _ in calls),
            Message("assistant", "Yes, 3."),
        )
    )


@pytest.mark.parametrize(
    ("turn", "action"),
    [
        (
            "Thought: So.\nAction: sql SELECT *\nFROM t\nWHERE a=1",
            "sql SELECT *\nFROM t\nWHERE a=1",
        ),
        ("Thought:\nSo.\n\nAction:\ngo to desk 1", "go to desk 1"),
        ("<think>Hm.</think>**Thought 1:** So.\n**Action 1:** `look`\nObservation 1: x", "look"),
        ("Thought: So.\nAction:\n```sh\ncd a\nls\n```", "cd a\nls"),
    ],
)
def test_a_logged_turn_is_taught_with_its_whole_action(turn, action):
    read = recording(Conversation(chat("task", turn)), Errands(), "Go.")
    assert [(advice.thought, advice.action) for advice in read.advice] == [("So.", action)]
    env = Recorded(Errands(), {"train": {"row": read}})
    (taught,) = demonstrate(lambda: env, [DemonstrationSpec("row")]).values()
    assert env.parse_action(taught.messages[-1].content) == action


def test_a_log_of_tool_calls_teaches_an_environment_of_tools():
    read = recording(calling(CALL), environment_maker("office")(), None)
    assert (read.instruction, read.observations) == ("Help.", ("Any mugs?", "3"))
    assert [(advice.thought, advice.action) for advice in read.advice] == [
        ("I must look.", 'stock {"item": "mug"}'),
        ("", 'finish {"answer": "Yes, 3."}'),
    ]


def test_calls_that_can_not_be_steps_are_refused():
    with pytest.raises(InputError, match="step 1 calls the tool 'stock', and errands takes no"):
        recording(calling(CALL), Errands(), None)
    with pytest.raises(InputError, match="step 1 makes 2 calls at once"):
        recording(calling(CALL, CALL), environment_maker("office")(), None)
