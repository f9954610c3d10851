"""Combine concurrent calls into batches, without delaying a call that arrives alone."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor


class Batcher[Input, Output]:
    """Runs `process_batch` in one thread. Inputs that arrive during a call form the next batch."""

    def __init__(self, process_batch: Callable[[Sequence[Input]], Sequence[Output]]) -> None:
        self._process_batch = process_batch
        self._pending: asyncio.Queue[tuple[Input, asyncio.Future[Output]]] = asyncio.Queue()

    async def submit(self, item: Input) -> Output:
        future: asyncio.Future[Output] = asyncio.get_running_loop().create_future()
        self._pending.put_nowait((item, future))
        return await future

    async def run_forever(self) -> None:
        loop = asyncio.get_running_loop()
        with ThreadPoolExecutor(1) as executor:
            while True:
                batch = [await self._pending.get()]
                batch += [self._pending.get_nowait() for _ in range(self._pending.qsize())]
                batch = [(item, future) for item, future in batch if not future.cancelled()]
                outputs = await loop.run_in_executor(
                    executor, self._process_isolating_errors, [item for item, _ in batch]
                )
                for (_, future), output in zip(batch, outputs, strict=True):
                    if future.cancelled():
                        continue
                    if isinstance(output, Exception):
                        future.set_exception(output)
                    else:
                        future.set_result(output)

    def _process_isolating_errors(self, items: Sequence[Input]) -> Sequence[Output | Exception]:
        """Repeat a failed batch one item at a time, so that an exception reaches only its own caller."""
        try:
            return self._process_batch(items) if items else []
        except Exception as error:
            return (
                [error] if len(items) == 1 else [self._process_isolating_errors([item])[0] for item in items]
            )
