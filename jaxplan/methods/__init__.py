"""A folder for each paper. Its `__init__.py` registers it, and `recipe.py` has the algorithm."""

from jaxplan.pipeline.registry import Registry

REGISTRY = Registry(
    "jaxplan.methods.plain",
    "jaxplan.methods.react",
    "jaxplan.methods.reflexion",
    "jaxplan.methods.expel",
    "jaxplan.methods.eto",
    "jaxplan.methods.knowself",
    "jaxplan.methods.knowagent",
    "jaxplan.methods.wkm",
    "jaxplan.methods.synworld",
    "jaxplan.methods.foresight",
    "jaxplan.methods.rl",
)
