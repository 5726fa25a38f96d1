import importlib.util
import logging
import os
import pathlib
from unittest import mock

import hypothesis
import jax
import pytest

from tests.processes import QUICK_COMPILES

jax.config.update("jax_num_cpu_devices", 8)
if not any(map(importlib.util.find_spec, ("jax_plugins", "libtpu"))):
    # XLA reads these once. Whole recipes, in processes of their own, are faster without them.
    with mock.patch.dict(os.environ, QUICK_COMPILES):
        jax.jit(lambda: 0)()

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

SLOWEST_FILES = ("test_knowself_recipe", "test_official_games", "test_step", "test_hosts")
# `make test-quick` runs the tests in these folders that need no model, real data or other program,
# and any that are marked `quick`. The other folders are about running models and whole recipes.
QUICK_FOLDERS = {
    "analysis",
    "cli",
    "core",
    "data",
    "envs",
    "inference",
    "launch",
    "methods",
    "rollout",
}
NOT_QUICK = {"model", "real_data", "needed", "smollm2_gguf", "skipif", "slow"}


@pytest.hookimpl(tryfirst=True)  # Before `-m` reads the marks.
def pytest_collection_modifyitems(items):
    for item in items:
        needs = {*item.fixturenames, *(mark.name for mark in item.iter_markers())}
        if item.path.parent.name in QUICK_FOLDERS and not needs & NOT_QUICK:
            item.add_marker("quick")
    # A slow file that starts last would leave the other worker idle.
    items.sort(key=lambda item: item.path.stem not in SLOWEST_FILES)


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    """Keeps compiled programs, ours and subprocesses', out of the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("JAXPLAN_WEBSHOP_TAGGER", "approximate")  # Whatever is installed.
        yield


@pytest.fixture(scope="session", autouse=True)
def logs_reach_pytest():
    """With a level set, the commands leave our logger's handlers alone."""
    logging.getLogger("jaxplan").setLevel(logging.INFO)


@pytest.fixture(scope="session")
def real_data():
    """A folder of the publishers' data, laid out as docs/reference/architecture.md says."""
    if not (folder := os.environ.get("JAXPLAN_TEST_DATA")):
        pytest.skip("set JAXPLAN_TEST_DATA to test on real data")
    return pathlib.Path(folder)


@pytest.fixture(scope="session")
def needed():
    """Skips a test that lacks a program, except with the real data, where all is meant to run."""

    def check(is_there, complaint):
        if not is_there:
            (pytest.fail if os.environ.get("JAXPLAN_TEST_DATA") else pytest.skip)(complaint)

    return check


@pytest.fixture(scope="session")
def drawing(needed):
    from jaxplan import InputError
    from jaxplan.envs.physics.rendering import require_rendering

    try:
        require_rendering()
    except InputError as error:
        needed(False, str(error))


@pytest.fixture(scope="session")
def smollm2_gguf(tmp_path_factory):
    from tests.llama_server import converted

    return converted(tmp_path_factory.mktemp("gguf"))


@pytest.fixture(scope="session")
def llama_server(smollm2_gguf):
    """The URL of a real llama.cpp. Its key is in the variable `tests.llama_server.KEY_VARIABLE`."""
    from tests.llama_server import KEY, KEY_VARIABLE, serving

    with pytest.MonkeyPatch.context() as patch, serving(smollm2_gguf) as url:
        patch.setenv(KEY_VARIABLE, KEY)
        yield url


@pytest.fixture(scope="session")
def model():
    from tests.helpers import random_model

    return random_model()
