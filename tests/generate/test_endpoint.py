import asyncio

import pytest

from jaxplan.core.errors import ContextOverflowError, InputError
from jaxplan.core.protocols import Completion, Sampling
from jaxplan.generate.endpoint import Endpoint
from tests.helpers import chat, chat_server, local_server


def test_a_stop_string_is_cut_even_if_the_server_ignores_it_and_an_open_turn_is_continued():
    requests = []
    with chat_server(lambda body: requests.append(body) or "[Knowledge]<knowledge>mine") as url:
        endpoint, sampling = Endpoint(f"{url}/v1"), Sampling(stop=("<knowledge>",))
        for messages in (chat("a"), chat("a", "b")):
            assert asyncio.run(endpoint.generate(messages, sampling)) == Completion("[Knowledge]")
    assert [request.get("continue_final_message") for request in requests] == [None, True]
    assert (requests[0]["model"], requests[0]["temperature"]) == ("only", 0)


def test_a_null_reply_that_ran_out_of_tokens_is_empty_and_cut():
    choice = {"message": {"content": None}, "finish_reason": "length"}
    with local_server(lambda *_: (200, {"choices": [choice]})) as url:
        assert asyncio.run(Endpoint(url, "m").generate(chat("a"), Sampling())) == Completion(
            "", True
        )


@pytest.mark.parametrize(
    ("status", "kind", "message"),
    [
        (401, InputError, "OPENAI_API_KEY"),
        (404, InputError, "'m'"),
        (400, ContextOverflowError, "length"),
    ],
)
def test_a_refusal_is_a_clear_error(status, kind, message):
    body = {"error": {"message": "This model's maximum context length is 8 tokens."}}
    with local_server(lambda *_: (status, body)) as url, pytest.raises(kind, match=message):
        asyncio.run(Endpoint(url, "m").generate(chat("a"), Sampling()))
