"""Five benchmarks of spatial questions, each in the layout that its authors publish."""

import base64
import pathlib
import random
from collections.abc import Iterator

from jaxplan.core.action_knowledge import ANY_TYPE
from jaxplan.core.progress import warn_once
from jaxplan.core.rows import read_rows
from jaxplan.envs.questions.answers import chosen
from jaxplan.envs.questions.entries import Entry, bad_row, list_in, split_options, text_in, unpacked
from jaxplan.envs.questions.published import PublishedQuestions


class ThreeDSRBench(PublishedQuestions):
    """Ma et al. 2024. A question has a row for each rotation of its options, mirrored and not."""

    name, title, home = "3dsrbench", "3DSRBench", "huggingface.co/datasets/ccvl/3DSRBench"
    folder_name = "threedsrbench"  # A shell variable can't start with a digit.
    layout = (("test", "3dsrbench_v1_vlmevalkit_circular.tsv"),)

    @staticmethod
    def read(file: pathlib.Path) -> Iterator[Entry]:
        for where, row in read_rows(file):
            options = [(row.get(letter) or "").strip() for letter in "abcd"]
            while options and not options[-1]:
                options.pop()
            try:
                image = base64.b64decode(text_in(row, "image", where), validate=True)
            except ValueError:
                raise bad_row(where, "'image' must hold base64") from None
            yield Entry(
                where=where,
                kind=text_in(row, "category", where),
                text=text_in(row, "question", where),
                options=tuple(options),
                answer=text_in(row, "answer", where),
                image_files=unpacked([image], where),
            )


class MmsiBench(PublishedQuestions):
    """Yang et al. 2025. The options are a part of the question's text."""

    name, title, home = "mmsi", "MMSI-Bench", "huggingface.co/datasets/RunsenXu/MMSI-Bench"
    folder_name = "mmsi"
    layout = (("test", "MMSI_Bench.parquet"),)

    @staticmethod
    def read(file: pathlib.Path) -> Iterator[Entry]:
        for where, row in read_rows(file):
            text, _, listing = text_in(row, "question", where).rpartition("Options:")
            if not text:
                raise bad_row(where, "'question' must end like 'Options: A: left, B: right'")
            yield Entry(
                where=where,
                kind=text_in(row, "question_type", where),
                text=text.strip(),
                options=split_options(listing, ":"),
                answer=text_in(row, "answer", where),
                image_files=unpacked(list_in(row, "images", where), where),
            )


class Sat(PublishedQuestions):
    """Ray et al. 2024. The options have no letters, and are shuffled so that no place tells."""

    name, title, home = "sat", "SAT", "huggingface.co/datasets/array/SAT"
    folder_name = "sat"
    layout = tuple((split, f"SAT_{split}.parquet") for split in ("train", "val", "test"))

    @staticmethod
    def read(file: pathlib.Path) -> Iterator[Entry]:
        for number, (where, row) in enumerate(read_rows(file)):
            options = [str(option or "").strip() for option in list_in(row, "answers", where)]
            if (right := text_in(row, "correct_answer", where)) not in options:
                raise bad_row(where, f"the answer {right!r} is none of {options}")
            random.Random(number).shuffle(options)
            yield Entry(
                where=where,
                kind=text_in(row, "question_type", where),
                text=text_in(row, "question", where),
                options=tuple(options),
                answer=chr(ord("A") + options.index(right)),
                image_files=unpacked(list_in(row, "image_bytes", where), where),
            )


class SpatialMm(PublishedQuestions):
    """Shiri et al. 2024: the multiple-choice part, Spatial-Obj."""

    name, title, home = "spatial-mm", "Spatial-MM", "github.com/FatemehShiri/Spatial-MM"
    folder_name = "spatial_mm"
    layout = (("test", "spatial_mm_one_obj.json"), ("test", "spatial_mm_two_obj.json"))

    @staticmethod
    def read(file: pathlib.Path) -> Iterator[Entry]:
        for where, row in read_rows(file):
            text, _, listing = text_in(row, "question", where).partition("\n")
            options, answer = split_options(listing, "."), text_in(row, "answer", where)
            entry = Entry(
                where=where,
                kind=file.stem.removeprefix("spatial_mm_"),
                text=text.strip(),
                options=options,
                answer=answer.partition(".")[0],
                image_files=(file.parent / "Spatial_MM_Obj" / text_in(row, "image_name", where),),
            )
            # The published files have such rows, so an error would shut everyone out.
            if chosen(answer, options) is None:
                warn_once(f"{where}: no option reads {answer!r}. The letter counts.")
            yield entry


class Nlvr(PublishedQuestions):
    """Suhr et al. 2017. Of a row's six images, which differ in the boxes' order, the first."""

    name, title, home = "nlvr", "NLVR", "github.com/lil-lab/nlvr"
    folder_name = "nlvr"
    layout = tuple((split, f"{split}/{split}.json") for split in ("train", "dev", "test"))

    @staticmethod
    def read(file: pathlib.Path) -> Iterator[Entry]:
        letters = {"true": "A", "false": "B"}
        for where, row in read_rows(file):
            if (label := text_in(row, "label", where)) not in letters:
                raise bad_row(where, f"the label {label!r} is neither 'true' nor 'false'")
            image = f"{file.stem}-{text_in(row, 'identifier', where)}-0.png"
            yield Entry(
                where=where,
                kind=ANY_TYPE,
                text=f"True or false? {text_in(row, 'sentence', where)}",
                options=tuple(letters),
                answer=letters[label],
                image_files=(file.parent / "images" / text_in(row, "directory", where) / image,),
            )
