"""OpenEnv's own server, on loopback."""

import random
import socket
import threading

import pytest
import uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app

import jaxplan
from jaxplan import InputError, Turn
from jaxplan.envs import environment_maker


class Guess(Action):
    number: int


class Hint(Observation):
    text: str


class Guessing(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    state = State()

    def reset(self, seed=None, episode_id=None, **more):
        self.secret = random.Random(seed).randrange(8)
        return Hint(text="Guess.", metadata={"secret": self.secret})

    def step(self, action, timeout_s=None, **more):
        if action.number == self.secret:
            return Hint(text="Right.", reward=1.0, done=True)
        return Hint(text="Higher." if action.number < self.secret else "Lower.", reward=0.0)


@pytest.fixture(scope="module")
def url():
    app = create_fastapi_app(Guessing, Guess, Hint, max_concurrent_envs=8)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as own:
        (thread := threading.Thread(target=server.run, args=[[own]])).start()
        yield f"openenv:http://127.0.0.1:{own.getsockname()[1]}"
        server.should_exit = True
        thread.join()


@pytest.mark.parametrize("sessions", ["", "/#sessions=3"])
def test_an_agent_plays_each_seed_and_is_not_shown_the_metadata(url, sessions):
    async def counting_up(history):
        return Turn(f"Action: {'many' if len(history) == 3 else len(history) // 2 - 2}")

    episodes = jaxplan.play(counting_up, url + sessions, "test", episodes=6)
    assert [(e.success, e.reward, len(e.steps)) for e in episodes] == [
        (True, 1.0, random.Random(int(e.task)).randrange(8) + 2) for e in episodes
    ]
    first, second = episodes[0].steps[:2]
    assert (first.observation, first.valid) == ("Guess.", False)
    assert "'many' is not of type 'integer'" in second.observation
    assert '"number"' in episodes[0].instruction


def test_an_address_that_is_no_openenv_server_is_refused(url):
    for name, message in ((f"{url}/other", "doesn't answer as"), ("openenv:here", "http://HOST")):
        with pytest.raises(InputError, match=message):
            environment_maker(name)
