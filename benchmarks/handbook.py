"""How often a served agent gets its facts right, on the help desk of `examples/help_desk.py`.

python -m benchmarks.handbook runs/desk desk

The agent is served with the newer handbook. It is right if its one call is the question's.
"""

import argparse
import asyncio
import collections
import json
import pathlib
from collections.abc import Sequence
from typing import Any

import openai

from benchmarks.serving import CLIENTS, served


async def are_right(url: str, questions: Sequence[dict[str, Any]]) -> list[bool]:
    clients = asyncio.Semaphore(CLIENTS)
    async with openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client:

        async def is_right(question: dict[str, Any]) -> bool:
            async with clients:
                reply: Any = await client.chat.completions.create(
                    model="", messages=question["messages"], tools=question["tools"]
                )
            calls = [call.function for call in reply.choices[0].message.tool_calls or ()]
            made = [{"name": call.name, "arguments": json.loads(call.arguments)} for call in calls]
            return made == [question["call"]]

        return await asyncio.gather(*map(is_right, questions))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir")
    parser.add_argument("task", type=pathlib.Path, help="the folder that the example wrote")
    given = parser.parse_args()
    lines = (given.task / "questions.jsonl").read_text().splitlines()
    questions, kinds = list(map(json.loads, lines)), collections.defaultdict(list)
    with served(given.workdir, f"--knowledge={given.task / 'newer-handbook.md'}") as url:
        for question, right in zip(questions, asyncio.run(are_right(url, questions)), strict=True):
            kinds[question["kind"]].append(right)
    for kind, own in kinds.items():
        print(f"{kind}: {sum(own)} of {len(own)} right")


if __name__ == "__main__":
    main()
