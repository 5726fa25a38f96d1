"""Stops a chat template's clock. With today's date in each prompt, a resumed run would differ."""

import datetime

_DATE = datetime.datetime(2024, 7, 26)
# What Llama 3.1's template says when it is given no date.
DATE_STRING = "26 Jul 2024"

_FIELDS = {f"%{letter}": _DATE.strftime(f"%{letter}") for letter in "YymdeBbAajHIMSpFT"}
_FIELDS |= {"%-d": str(_DATE.day), "%-m": str(_DATE.month)}
# `transformers` hands a template only data, so the clock is shadowed by a macro.
_CLOCK = (
    "{% macro strftime_now(format) %}{{ format"
    + "".join(f" | replace('{field}', '{value}')" for field, value in _FIELDS.items())
    + " }}{% endmacro %}\n"
)


def with_fixed_date(template: str) -> str:
    return _CLOCK + template if "strftime_now" in template else template
