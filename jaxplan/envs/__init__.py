"""The environments, by name. Never imports JAX."""

import functools
import inspect
import pkgutil
from collections.abc import Callable
from typing import Any

from jaxplan.core import plugins
from jaxplan.core.errors import InputError, require_known
from jaxplan.core.protocols import Environment, MakeEnvironment
from jaxplan.envs.wrapper import Mixture

ENVIRONMENTS = {
    "3dsrbench": "jaxplan.envs.questions.benchmarks:ThreeDSRBench",
    "alfworld": "jaxplan.envs.alfworld.env:AlfWorld",
    "alfworld-official": "jaxplan.envs.alfworld.official:OfficialAlfWorld",
    "boxoban": "jaxplan.envs.grids.boxoban:Boxoban",
    "boxoban-image": "jaxplan.envs.grids.boxoban:BoxobanInPictures",
    "frozenlake": "jaxplan.envs.grids.lake:FrozenLake",
    "frozenlake-image": "jaxplan.envs.grids.lake:FrozenLakeInPictures",
    "frozenlake-slippery": "jaxplan.envs.grids.lake:SlipperyLake",
    "house-rules": "jaxplan.envs.alfworld.house_rules:HouseRules",
    "households": "jaxplan.envs.alfworld.env:Households",
    "hotpotqa": "jaxplan.envs.hotpotqa.env:HotpotQa",
    "hotpotqa-corpus": "jaxplan.envs.hotpotqa.env:HotpotQaOnCorpus",
    "hotpotqa-tool": "jaxplan.envs.hotpotqa.as_tool:HotpotQaTool",
    "navigation": "jaxplan.envs.physics.navigation:Navigation",
    "navigation-image": "jaxplan.envs.physics.navigation:NavigationInPictures",
    "mmsi": "jaxplan.envs.questions.benchmarks:MmsiBench",
    "nlvr": "jaxplan.envs.questions.benchmarks:Nlvr",
    "office": "jaxplan.envs.office.env:Office",
    "scenes": "jaxplan.envs.physics.scenes:Scenes",
    "scenes-text": "jaxplan.envs.physics.scenes:ScenesInWords",
    "sat": "jaxplan.envs.questions.benchmarks:Sat",
    "scienceworld": "jaxplan.envs.scienceworld.env:ScienceWorld",
    "sokoban": "jaxplan.envs.grids.sokoban:Sokoban",
    "sokoban-image": "jaxplan.envs.grids.sokoban:SokobanInPictures",
    "tabletop": "jaxplan.envs.physics.tabletop:Tabletop",
    "tabletop-image": "jaxplan.envs.physics.tabletop:TabletopInPictures",
    "spatial-mm": "jaxplan.envs.questions.benchmarks:SpatialMm",
    "textcraft": "jaxplan.envs.textcraft.env:TextCraft",
    "textcraft-closed": "jaxplan.envs.textcraft.closed:ClosedTextCraft",
    "toolbench": "jaxplan.envs.toolbench.env:ToolBench",
    "tools": "jaxplan.envs.tools.own:OwnTools",
    "webshop": "jaxplan.envs.webshop.env:WebShop",
    "webshop-generated": "jaxplan.envs.webshop.env:GeneratedShop",
    "webshop-small": "jaxplan.envs.webshop.env:SmallShop",
}
DOWNLOADS = {
    "alfworld": "jaxplan.envs.alfworld.library:download",
    "hotpotqa": "jaxplan.envs.hotpotqa.download:download",
    "scienceworld": "jaxplan.envs.scienceworld.splits:download",
    "toolbench": "jaxplan.envs.toolbench.env:download",
    "webshop": "jaxplan.envs.webshop.download:download",
    "boxoban": "jaxplan.envs.grids.boxoban:download",
}
# What a launcher sets up for an environment: a download with its options, an extra, Java, or a
# model of spaCy's.
_SHOP = ("extra webshop", "spacy en_core_web_lg")
_PHYSICS = ("navigation", "navigation-image", "scenes", "scenes-text", "tabletop", "tabletop-image")
NEEDS = {
    "alfworld": ("data alfworld",),
    "alfworld-official": ("data alfworld", "extra alfworld"),
    **dict.fromkeys(("boxoban", "boxoban-image"), ("data boxoban",)),
    **dict.fromkeys(("hotpotqa", "hotpotqa-corpus", "hotpotqa-tool"), ("data hotpotqa",)),
    **dict.fromkeys(_PHYSICS, ("extra mujoco",)),
    "openenv": ("extra openenv",),
    "scienceworld": ("data scienceworld", "extra scienceworld", "java"),
    **dict.fromkeys(("textcraft", "textcraft-closed"), ("extra textcraft",)),
    "toolbench": ("data toolbench",),
    "webshop": ("data webshop,--size=full", *_SHOP),
    "webshop-generated": _SHOP,
    "webshop-small": ("data webshop", *_SHOP),
}
# How an environment's tasks open, by which a file shows where it is from.
OPENINGS = {
    "alfworld": "You are in the middle of a room.",
    "webshop": "Instruction:",
    "hotpotqa": "Question:",
    "scienceworld": "Your task is to ",
}
# A name that starts with one of these is another library's. Each is imported only when it is named.
ADAPTERS = {
    "gymnasium": "jaxplan.envs.gymnasium_adapter:adapted",
    "openenv": "jaxplan.envs.openenv_adapter:adapted",
}


def origin_of(opening: str) -> str:
    """The built-in environment whose tasks open like this, or nothing."""
    return next((name for name, sign in OPENINGS.items() if sign in opening), "")


def check_name(name: str) -> None:
    """Refuses a misspelled built-in name, without importing the environment."""
    if ":" not in name:
        require_known("environment", name, ENVIRONMENTS)


def environment_maker(
    name: str | type[Environment], data_dir: str | None = None
) -> MakeEnvironment:
    """Makes instances of a built-in environment, an adapted one, `package:Class` or `one+other`."""
    environment: Any
    if isinstance(name, str) and "+" in name:
        if data_dir:
            raise InputError(f"Drop --data-dir: each part of {name} reads its default folder.")
        return functools.partial(Mixture, [environment_maker(part) for part in name.split("+")])
    if not isinstance(name, str):
        environment = name
    elif ":" in name and (adapter := ADAPTERS.get(name.partition(":")[0])):
        environment = pkgutil.resolve_name(adapter)(name.partition(":")[2])
    else:
        environment = plugins.resolve("environment", name, ENVIRONMENTS)
    if not (isinstance(environment, type) and issubclass(environment, Environment)):
        raise InputError(f"{name} must be a subclass of jaxplan.Environment.")
    if missing := sorted(environment.__abstractmethods__):
        raise InputError(f"The environment {name} must define {', '.join(missing)}.")
    if not data_dir:
        return environment
    try:
        inspect.signature(environment).bind(data_dir=data_dir)
    except TypeError:
        raise InputError(f"The environment {name!r} reads no data. Drop --data-dir.") from None
    make: Callable[..., Environment] = environment
    return functools.partial(make, data_dir=data_dir)
