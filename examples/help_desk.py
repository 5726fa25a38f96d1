"""Writes a made-up help desk to try `jaxplan run knowself` on: its logs and two handbooks.

    python examples/help_desk.py desk

The agent routes tickets, and only the handbook says which queue a product has. The newer handbook
adds products and moves some others. `questions.jsonl` has fresh tickets, with their right calls.
"""

import json
import pathlib
import random
import sys
from typing import Any

SYSTEM = "You work at a help desk. Use the tools to deal with each ticket."
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": about,
            "parameters": {"type": "object", "properties": {key: {"type": "string"}}},
        },
    }
    for name, key, about in (
        ("route_ticket", "queue", "Sends the ticket to a product's queue."),
        ("reset_password", "user", "Mails a user a new password."),
    )
]
PRODUCTS, ADDED, MOVED, LOGS = 60, 30, 15, 400

_FIRST = [
    "Amber",
    "Birch",
    "Cedar",
    "Delta",
    "Ember",
    "Falcon",
    "Garnet",
    "Harbor",
    "Iris",
    "Juniper",
    "Kestrel",
    "Lumen",
]
_SECOND = ["Sync", "Vault", "Desk", "Mail", "Pay", "Maps", "Cloud", "Forms", "Chat", "Scan"]
_TEAMS = ["north", "south", "east", "west", "blue", "green", "gold", "iron", "oak", "pine"]
_PEOPLE = ["ana", "bo", "chen", "dara", "eli", "fay", "gus", "hana", "ivo", "jun", "kim", "lea"]
_TICKETS = (
    "{} crashes when I open it.",
    "Hello, I can't log in to {} since yesterday.",
    "We were billed twice for {}. Please pass this on.",
    "Who can help me with an error in {}?",
    "{} is very slow today, and my team is stuck.",
)


def write(folder: pathlib.Path, seed: int = 0) -> None:
    rng = random.Random(seed)
    names = rng.sample([f"{a} {b}" for a in _FIRST for b in _SECOND], PRODUCTS + ADDED)
    known, moved = names[:PRODUCTS], names[:MOVED]
    old = {name: _queue(rng) for name in known}
    new = old | {name: _queue(rng) for name in (*moved, *names[PRODUCTS:])}
    logs = [_routing(rng, known[n % PRODUCTS], old) if n % 7 else _reset(rng) for n in range(LOGS)]
    questions = [
        {"kind": kind} | _question(_ticket(rng, name), new[name])
        for kind, own in (
            ("trained", known[MOVED:]),
            ("edited", moved),
            ("added", names[PRODUCTS:]),
        )
        for name in own * 2
    ]
    folder.mkdir(parents=True, exist_ok=True)
    for file, queues in (("handbook.md", old), ("newer-handbook.md", new)):
        lines = (f"- Tickets about {name} go to the queue {to}.\n" for name, to in queues.items())
        (folder / file).write_text("# Routing\n\n" + "".join(lines))
    for file, rows in (("logs.jsonl", logs), ("questions.jsonl", questions)):
        (folder / file).write_text("".join(json.dumps(row) + "\n" for row in rows))


def _queue(rng: random.Random) -> str:
    return f"{rng.choice(_TEAMS)}-{rng.randint(10, 99)}"


def _ticket(rng: random.Random, product: str) -> str:
    return f"Ticket {rng.randint(1000, 9999)}: {rng.choice(_TICKETS).format(product)}"


def _question(ticket: str, queue: str) -> dict[str, Any]:
    call = {"name": "route_ticket", "arguments": {"queue": queue}}
    return {"messages": _opening(ticket), "tools": TOOLS, "call": call}


def _opening(ticket: str) -> list[dict[str, Any]]:
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": ticket}]


def _routing(rng: random.Random, product: str, queues: dict[str, str]) -> dict[str, Any]:
    """A tenth of these went to a wrong queue, and were lost."""
    is_won = rng.random() > 0.1
    queue = queues[product] if is_won else _queue(rng)
    answer = f"I have sent your ticket to {queue}."
    return _log(_ticket(rng, product), "route_ticket", {"queue": queue}, answer, is_won)


def _reset(rng: random.Random) -> dict[str, Any]:
    user = f"{rng.choice(_PEOPLE)}{rng.randint(1, 99)}"
    ticket = f"Ticket {rng.randint(1000, 9999)}: I forgot my password. My user name is {user}."
    return _log(ticket, "reset_password", {"user": user}, "A new password is on its way.", True)


def _log(ticket: str, tool: str, given: dict[str, str], answer: str, won: bool) -> dict[str, Any]:
    function = {"name": tool, "arguments": json.dumps(given)}
    messages = [
        *_opening(ticket),
        {
            "role": "assistant",
            "tool_calls": [{"id": "1", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": "1", "content": "Done."},
        {"role": "assistant", "content": answer},
    ]
    return {"messages": messages, "tools": TOOLS, "reward": float(won)}


if __name__ == "__main__":
    write(pathlib.Path(sys.argv[1]))
