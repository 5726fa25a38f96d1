"""A key's declaration gives its range, its help and its parsing."""

import pathlib
from typing import Literal

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxplan import InputError, MayChange, Section, Share
from jaxplan.cli.configs import as_typed
from jaxplan.pipeline.config_files import as_config_dict


class Inner(Section):
    warmup: pydantic.PositiveInt = 100
    """Its name is that of a share elsewhere,
    and says nothing of its range."""
    share: Share | None = None
    prices: tuple[pydantic.NonNegativeFloat, ...] = (1.0,)
    kind: Literal["a", "b"] = "a"
    verbose: MayChange[bool] = False
    path: str | None = None


class Outer(Section):
    own: Inner = Inner()


def test_a_key_is_described_by_its_declaration():
    keys = Outer().described()
    assert [key.range for key in keys.values()] == [
        *("a whole number above 0", "a number from 0 to 1"),
        "a list with commas, of which each is a number from 0",
        *("one of a, b", "true or false", "text"),
    ]
    assert keys["own.warmup"].help.endswith("elsewhere, and says nothing of its range.")
    assert [name for name, key in keys.items() if key.may_change] == ["own.verbose"]


@given(
    st.fixed_dictionaries(
        {
            "own.warmup": st.integers(1),
            "own.share": st.none() | st.floats(0, 1),
            "own.prices": st.lists(st.floats(0, 1e9), min_size=1).map(tuple),
            "own.verbose": st.booleans(),
        }
    )
)
def test_a_value_that_is_printed_can_be_typed_back(values):
    config = Outer().changed({name: as_typed(value) for name, value in values.items()})
    assert {name: config.described()[name].value for name in values} == values
    assert Outer().changed(as_config_dict(config).to_dict()) == config


def test_python_may_give_a_path_a_section_or_one_value_for_a_list():
    config = Outer().changed({"own": {"path": pathlib.PurePath("a/b"), "prices": 2}})
    assert (config.own.path, config.own.prices) == ("a/b", (2.0,))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("warmup", value) for value in (0, "0.5", "None", "", "ten")),
        *(("share", value) for value in (-0.1, "1.01", "nan", "inf")),
        *(("prices", value) for value in ("1,-1", "1,,2", [None])),
        ("kind", "c"),
        ("verbose", "maybe"),
    ],
)
def test_a_value_out_of_range_is_refused_with_the_range(key, value):
    wanted = Outer().described()[f"own.{key}"].range
    with pytest.raises(InputError) as refusal:
        Outer().changed({f"own.{key}": value})
    assert str(refusal.value) == f"own.{key} must be {wanted}, not {value!r}."
