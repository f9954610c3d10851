"""The inner loop of an attack, which can replay its step as a CUDA graph.

For a small model on a GPU, launching the kernels takes longer than running them. Graphs have not been
run on a GPU yet, so they are used only with PIXWARD_CUDA_GRAPHS=1.
"""

import os
import threading
import warnings
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from attacks.objective import Model
from attacks.tensor_batch import TensorBatch

_MIN_GRAPH_STEPS = 8  # A capture costs about three eager steps.
_MIN_GRAPH_ROWS = 16


class StepLoop[State: TensorBatch]:
    """Applies `step(model, state)` repeatedly. Graphs are cached by batch size for the life of the loop.

    Args:
        model: The attacked model.
        step: Returns the next state, with unchanged shapes. It must read per-image values only from the
            state, must not modify it in place, and must not synchronize with the host.
    """

    def __init__(self, model: Model, step: Callable[[Model, State], State]) -> None:
        self.model, self.step = model, step
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, State]] = {}
        self._is_capturable = None if os.environ.get("PIXWARD_CUDA_GRAPHS") == "1" else False

    def run_steps(self, state: State, step_count: int) -> State:
        first_tensor = state.list_tensors()[0]
        if first_tensor.is_cuda and (self._graphs or step_count >= _MIN_GRAPH_STEPS):
            with torch.cuda.device(first_tensor.device):
                if self._is_capturable is None:
                    # The first forward pass validates the logits, which synchronizes with the host.
                    state, step_count = self.step(self.model, state), step_count - 1
                    self._is_capturable = self._probe_step(state)
                if self._is_capturable:
                    return self._replay_graph(state, step_count)
        for _ in range(step_count):
            state = self.step(self.model, state)
        return state

    def _probe_step(self, state: State) -> bool:
        """Return False if the model synchronizes with the host or is random: a graph would freeze both."""
        outputs: list[Tensor] = []

        def forward_twice(images: Tensor) -> Tensor:
            outputs.extend([self.model(images), self.model(images)])
            return outputs[-1]

        previous_mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(action="ignore"):  # The debug mode warns that it is a prototype.
            torch.cuda.set_sync_debug_mode("error")
            try:
                self.step(forward_twice, _pad_rows(state))
            except Exception:  # The eager loop raises it again, unless a synchronization caused it.
                return False
            finally:
                torch.cuda.set_sync_debug_mode(previous_mode)
        return torch.equal(*outputs[-2:])

    def _replay_graph(self, state: State, step_count: int) -> State:
        padded_state = _pad_rows(state)
        padded_count = len(padded_state.list_tensors()[0])
        if padded_count not in self._graphs:
            self._graphs[padded_count] = self._capture_graph(padded_state)
        graph, static_state = self._graphs[padded_count]
        static_state.map_tensors(Tensor.copy_, padded_state)
        for _ in range(step_count):
            graph.replay()
        return static_state.map_tensors(lambda static, tensor: static[: len(tensor)].clone(), state)

    def _capture_graph(self, state: State) -> tuple[torch.cuda.CUDAGraph, State]:
        """Return a graph of one step, and the state that each replay updates in place."""
        graph, static_state = torch.cuda.CUDAGraph(), state.map_tensors(Tensor.clone)
        stream, pool = _get_capture_resources(torch.cuda.current_device(), threading.get_ident())
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self.step(self.model, static_state)  # cuDNN and cuBLAS initialize for this shape and stream.
            graph.capture_begin(pool.id, capture_error_mode="thread_local")  # type: ignore[arg-type]
            try:
                # A field may have moved to another field, so all are read before any is overwritten.
                next_state = self.step(self.model, static_state).map_tensors(_clone_if_new, static_state)
                static_state.map_tensors(Tensor.copy_, next_state)
            finally:
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(stream)
        return graph, static_state


@cache
def _get_capture_resources(device_index: int, thread_id: int) -> tuple[torch.cuda.Stream, torch.cuda.MemPool]:
    """A thread's graphs share one memory pool, which is safe because their results are stored outside it."""
    return torch.cuda.Stream(device_index), torch.cuda.MemPool()


def _clone_if_new(tensor: Tensor, previous: Tensor) -> Tensor:
    return tensor if tensor is previous else tensor.clone()


def _pad_rows[State: TensorBatch](state: State) -> State:
    """Repeat rows up to the next size of 16, 24, 32, 48, 64, …, so that a shrinking batch reuses graphs."""
    first_tensor = state.list_tensors()[0]
    row_count = max(len(first_tensor), _MIN_GRAPH_ROWS)
    padded_count = row_count + -row_count % 2 ** (row_count.bit_length() - 2)
    return state.select_rows(torch.arange(padded_count, device=first_tensor.device) % len(first_tensor))
