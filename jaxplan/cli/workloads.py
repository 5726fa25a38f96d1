"""Prints what each stage of a run will do, and how long that takes."""

from collections.abc import Mapping

from jaxplan.cli.tables import print_table, say
from jaxplan.pipeline.hours import Rates
from jaxplan.pipeline.workload import PROMPTED, TRAINED, Sizes, Work

_HEADINGS = ("tokens trained on", "read", "written", "teacher calls")


def print_workload(stages: Mapping[str, Work], sizes: Sizes, rates: Rates | None = None) -> None:
    hours = {name: rates.hours(work) if rates else 0 for name, work in stages.items()}
    hours["total"], rows = sum(hours.values()), []
    for name, work in {**stages, "total": sum(stages.values(), Work())}.items():
        counts = (work.trained, work.read, work.written, work.teacher_calls)
        rows.append([name, *(f"{float(f'{n:.2g}'):,.0f}" if n else "" for n in counts)])
        if rates:
            rows[-1] += (f"{hours[name]:.2f}", f"{hours[name] * rates.machine.chips:.2f}")
    print_table(["stage"], [*_HEADINGS, *["hours", "chip-hours"] * bool(rates)], rows)
    say(
        "\nThis rests on episodes in which the expert takes "
        f"{sizes.steps:.1f} steps and {sizes.episode():,.0f} tokens. A trained agent is taken to "
        f"win {TRAINED:.0%} of its episodes and a prompted one {PROMPTED:.0%}, and to lose at the "
        "step limit."
    )
    if rates:
        is_cpu = rates.machine.accelerator.platform == "cpu"
        whole = "it" if is_cpu else "the memory's bandwidth, as on one H100"
        say(
            f"Training gets {rates.training_share:.0%} of the devices' peak, reading "
            f"{rates.reading_share:.0%}, and writing {rates.decoding_share:.0%} of {whole}. "
            "Compiling, saving and waiting for the teacher come on top."
        )
