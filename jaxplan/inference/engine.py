"""The local LanguageModel: it batches whatever concurrent agents ask for.

A slot keeps its KV cache after a turn, so an episode's next turn computes only what is new. A new
episode shares the pages of the instruction with the others.
"""

import asyncio
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxplan.core import hosts, usage
from jaxplan.core.chat import ScoredTokens
from jaxplan.core.errors import ContextOverflowError, require_number
from jaxplan.core.protocols import Completion, Sampling
from jaxplan.core.reading import Reader
from jaxplan.core.records import History, ToolSchema
from jaxplan.data.examples import Example
from jaxplan.inference import cache, kernels
from jaxplan.inference.executor import Executor
from jaxplan.inference.paged import Recurrence
from jaxplan.inference.slots import Placement, Prompt, Slots
from jaxplan.inference.snapshots import Snapshots, own_state
from jaxplan.model.model import Model, require_model
from jaxplan.model.replica import Generation, for_generation
from jaxplan.model.sharding import platform_of, without_ambient_mesh


class _Shapes(NamedTuple):
    """The (rows, tokens) of each program that an engine compiles.

    Prompts take each shape of `prefill` for as long as they fill it, and the last for the rest.
    """

    prefill: tuple[tuple[int, int], ...]
    decode: tuple[tuple[int, int], ...]


CPU_SHAPES = _Shapes(prefill=((8, 32),), decode=((8, 4), (32, 4)))
ACCELERATOR_SHAPES = _Shapes(prefill=((8, 512), (64, 32), (16, 32)), decode=((16, 8), (64, 4)))
# Recurrent states are large, and take their room from the start.
_SLOTS, _RECURRENT_SLOTS = 64, 8


@dataclasses.dataclass(eq=False)
class _Request:
    prompt: Prompt
    sampling: Sampling
    answer: asyncio.Future[Completion | None]
    on_text: Callable[[str], None] | None
    reader: Reader
    slot: int = -1
    generated: list[int] = dataclasses.field(default_factory=list)
    snapshots: dict[int, int] = dataclasses.field(default_factory=dict)

    def state_at(self, position: int) -> int:
        return self.snapshots.get(position, own_state(self.slot))


class Engine:
    """A model as a `LanguageModel`, whose concurrent calls share batches and a cache.

    `slots` is the most chats in progress at once. `drafts` turns on speculative decoding, which
    changes no text. With `ignore_eos`, no token ends a reply, as a benchmark needs.

    All hosts must make their engines together. With `generation="host"`, each gets its own copy of
    the model. With `"all"`, one copy is spread over all devices, and only host 0 may call the
    engine, while the others wait for it. `"auto"` spreads a model that is too large for a host.
    `prefilled_tokens` counts the prompt tokens that were computed, not found in the cache.
    """

    @without_ambient_mesh()
    def __init__(
        self,
        model: Model,
        *,
        slots: int | None = None,
        drafts: bool = True,
        ignore_eos: bool = False,
        generation: Generation = "auto",
    ) -> None:
        require_model(model)
        self._is_recurrent = model.spec.config.is_recurrent
        if slots is None:
            slots = _RECURRENT_SLOTS if self._is_recurrent else _SLOTS
        require_number("slots", slots, least=1)
        self.model = for_generation(model, generation)
        on_a_cpu = platform_of(self.model.mesh) == "cpu"
        self.shapes = CPU_SHAPES if on_a_cpu else ACCELERATOR_SHAPES
        if not drafts or self._is_recurrent:  # A state can't take back a wrong draft.
            one_token = tuple((min(rows, slots), 1) for rows, _ in self.shapes.decode)
            self.shapes = self.shapes._replace(decode=one_token)
        self._stop_ids = (kernels.NO_TOKEN,) if ignore_eos else model.chat.stop_ids
        self._pool_sizes = cache.pool_sizes(self.model.spec, slots)
        self.prefilled_tokens = 0
        self._slot_count = slots
        self._worker: asyncio.Task[None] | None = None
        self._waiting: list[_Request] = []
        self._to_score: list[tuple[list[Example], asyncio.Future[list[float]]]] = []
        self._active: dict[_Request, None] = {}  # An ordered set.
        self._forget_everything()
        self._pages = self._pool_sizes[0]
        executor = Executor(self.model, self._stop_ids, slots, self._pages)
        self._executor = hosts.led(executor) if self.model.mesh.is_multi_process else executor

    async def generate(
        self,
        messages: History,
        sampling: Sampling,
        tools: Sequence[ToolSchema] = (),
        on_text: Callable[[str], None] | None = None,
    ) -> Completion:
        """The model's next turn, or the rest of a last message that is the assistant's.

        Thinking and calls are in `markup`'s form, whatever the model's own is. `on_text` is given
        the text so far, whenever it has grown and has not ended.
        """
        reader = Reader(self.model.chat, messages, tools, sampling, self.model.context)
        self._require_room(len(reader.prompt) + len(reader.tokens) + 1)
        if reader.room <= 0:
            return Completion("", cut=True)
        completion = None
        while completion is None:  # The reader may start over once, where the answer opens.
            prompt = Prompt(np.array(reader.prompt + reader.tokens, np.int32))
            answer: asyncio.Future[Completion | None] = asyncio.get_running_loop().create_future()
            self._waiting.append(_Request(prompt, reader.sampling, answer, on_text, reader))
            if self._worker is None or self._worker.done():
                self._worker = asyncio.create_task(self._serve())
                # An interrupt ends the whole loop. Unless it is looked at, asyncio prints it too.
                self._worker.add_done_callback(lambda task: task.cancelled() or task.exception())
            completion = await answer
        usage.add(tokens_read=len(reader.prompt), tokens_written=len(completion.tokens))
        if completion.cut:
            usage.add(cut_replies=1)
        return completion

    async def score(self, messages: History, continuations: Sequence[str]) -> list[float]:
        """The log-probability of each continuation. Concurrent calls share one forest."""
        prompt, endings = self.model.chat.continued(messages, continuations)
        examples = []
        for ending in endings:
            tokens = np.array(prompt + ending, np.int32)
            self._require_room(len(tokens))
            weights = (np.arange(len(tokens)) >= len(prompt)).astype(np.float32)
            examples.append(Example(((ScoredTokens(tokens, weights),),), len(self._to_score)))
        usage.add(tokens_read=len(prompt) + sum(map(len, endings)))
        loop = asyncio.get_running_loop()
        if not self._to_score:
            loop.call_soon(self._score_waiting)
        self._to_score.append((examples, answer := loop.create_future()))
        return await answer

    def _score_waiting(self) -> None:
        waiting, self._to_score = [r for r in self._to_score if not r[1].cancelled()], []
        examples = [example for own, _ in waiting for example in own]
        try:
            scores = iter(self._executor.score(examples).tolist())
        except Exception as error:
            for _, answer in waiting:
                answer.set_exception(error)
        else:
            for own, answer in waiting:
                answer.set_result([next(scores) for _ in own])

    def _require_room(self, tokens: int) -> None:
        if tokens > self.model.context:
            raise ContextOverflowError(
                f"That needs {tokens} tokens, and the model's context is {self.model.context}."
            )

    def _forget_everything(self) -> None:
        self._slots = Slots(
            self._slot_count, self.model.context, cache.page_tokens(self.model.spec)
        )
        self._snapshots = Snapshots(self._slot_count, self.shapes.prefill[-1][1])
        self._pages = 0  # The next request gets a new cache.

    async def _serve(self) -> None:
        try:
            while self._waiting or self._active:
                with without_ambient_mesh():
                    self._prefill(self._admit())
                    self._decode()
                await asyncio.sleep(0)  # Agents that were answered act now, and ask again.
        except BaseException as error:
            for request in [*self._waiting, *self._active]:
                if isinstance(error, Exception) and not request.answer.done():
                    request.answer.set_exception(error)
            self._waiting, self._active = [], {}
            self._forget_everything()  # The cache may have been donated to a call that failed.
            if not isinstance(error, Exception):
                raise

    def _admit(self) -> list[_Request]:
        self._waiting = [request for request in self._waiting if not request.answer.cancelled()]
        for index, placement in self._slots.placements([r.prompt for r in self._waiting]):
            self._place(self._waiting[index], placement)
        admitted = [request for request in self._waiting if request.slot >= 0]
        self._waiting = [request for request in self._waiting if request.slot < 0]
        self._active |= dict.fromkeys(admitted)
        return admitted

    def _place(self, request: _Request, placement: Placement) -> None:
        request.slot, room = placement.slot, len(request.prompt) + request.reader.room
        if self._is_recurrent:
            start, request.snapshots = self._snapshots.route(request.prompt.tokens, placement)
            placement = placement._replace(cached=start)
        copy = self._slots.take(placement, request.prompt, room=room)
        if (needed := self._slots.peak_pages) > self._pages:
            size = next(size for size in self._pool_sizes if size >= needed)
            (self._executor.enlarge if self._pages else self._executor.clear)(size)
            self._pages = size
        if copy:
            self._executor.copy_page(*copy)

    def _prefill(self, requests: list[_Request]) -> None:
        *large, last = self.shapes.prefill
        for rows, size in large:
            if size == last[1] or not self._is_recurrent:  # A long chunk would pass snapshots by.
                whole = self._chunks(requests, size, least=size)
                self._run_prefill(whole[: len(whole) // rows * rows], rows, size)
        self._run_prefill(self._chunks(requests, last[1], least=1), *last)
        self._snapshots.prefilled()

    def _chunks(
        self, requests: list[_Request], size: int, least: int
    ) -> list[tuple[int, _Request]]:
        """What is yet to be cached. Chunks go by position, so those of one call read as far."""
        chunks = (
            (start, request)
            for request in requests
            for start in range(self._slots.cached[request.slot], len(request.prompt) - least, size)
        )
        return sorted(chunks, key=lambda chunk: chunk[0])

    def _run_prefill(self, chunks: list[tuple[int, _Request]], rows: int, size: int) -> None:
        slots = self._slots
        for first in range(0, len(chunks), rows):
            pages = np.full((rows, slots.pages.shape[1]), cache.SCRATCH, np.int32)
            tokens, starts = np.zeros((rows, size), np.int32), np.zeros(rows, np.int32)
            states = np.full((rows, 3), (cache.SCRATCH, cache.SCRATCH, 1), np.int32)
            for row, (start, request) in enumerate(chunks[first : first + rows]):
                new = slots.tokens(slot := request.slot)[start:-1][:size]
                pages[row], starts[row], tokens[row, : len(new)] = slots.pages[slot], start, new
                states[row] = request.state_at(start), request.state_at(start + len(new)), len(new)
                slots.cached[slot] += len(new)
                self.prefilled_tokens += len(new)
            self._executor.prefill(pages, tokens, starts, Recurrence._make(states.T))

    def _decode(self) -> None:
        """Decodes a burst. All groups are sent first, so the host and the device overlap."""
        shapes, bursts = self.shapes.decode, []
        for group in self._groups(self._active, shapes[-1][0]):
            rows, width = next(shape for shape in shapes if shape[0] >= len(group))
            bursts.append((group, self._executor.decode(self._decoding(group, rows), width)))
        for group, written in bursts:
            for request, own in zip(group, np.asarray(written).swapaxes(0, 1), strict=False):
                self._receive(request, own[own != kernels.NO_TOKEN].tolist())

    def _decoding(self, group: list[_Request], rows: int) -> kernels.Decoding:
        slots = self._slots
        pages = np.full((rows, slots.pages.shape[1]), cache.SCRATCH, np.int32)
        recent = np.full((rows, kernels.RECALL), kernels.NO_TOKEN, np.int32)
        position, max_new_tokens, seed, favoured, state = np.zeros((5, rows), np.int32)
        (temperature, bias), top_p = np.zeros((2, rows), np.float32), np.ones(rows, np.float32)
        for row, request in enumerate(group):
            tokens = slots.tokens(request.slot)[-kernels.RECALL :]
            pages[row], recent[row, -len(tokens) :] = slots.pages[request.slot], tokens
            position[row], state[row] = slots.cached[request.slot], own_state(request.slot)
            max_new_tokens[row] = request.reader.room
            temperature[row] = request.sampling.temperature
            top_p[row] = 1 if request.sampling.top_p is None else request.sampling.top_p
            seed[row] = request.sampling.seed % 2**31
            if request.sampling.opening_bias and not request.generated:
                text, bias[row] = request.sampling.opening_bias
                opens_turn = not request.reader.continues
                favoured[row] = self.model.chat.encode(text, opens_turn=opens_turn)[0]
        sampled = (temperature, top_p, seed, favoured, bias)
        return kernels.Decoding._make((pages, recent, position, max_new_tokens, *sampled, state))

    def _receive(self, request: _Request, tokens: list[int]) -> None:
        self._slots.append(request.slot, tokens)
        request.generated += tokens
        reader = request.reader
        reader.add(tokens, ended=tokens[-1] in self._stop_ids)
        if reader.completion or reader.starts_over or request.answer.cancelled():
            del self._active[request]
            self._slots.release(request.slot)
            if not request.answer.cancelled():
                request.answer.set_result(reader.completion)
        elif request.on_text:
            request.on_text(reader.text)

    def _groups(self, requests: Iterable[_Request], size: int) -> Iterator[list[_Request]]:
        """Groups rows of like length, because a group reads as far as its longest row."""
        ordered = sorted(requests, key=lambda request: -self._slots.cached[request.slot])
        return (ordered[start : start + size] for start in range(0, len(ordered), size))
