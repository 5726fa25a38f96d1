"""Runs a case in a process of its own, so that its peak memory is its own."""

import concurrent.futures
import multiprocessing
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


def apart(case: Callable[..., Result], *arguments: object) -> Result:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(case, *arguments).result()
