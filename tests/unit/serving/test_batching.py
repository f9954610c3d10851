import asyncio

from pixward_lab.serving.batching import Batcher


def submit_concurrently(items):
    batches = []

    def invert_batch(batch):
        batches.append(batch)
        return [1 / item for item in batch]

    async def submit_items():
        batcher = Batcher(invert_batch)
        runner = asyncio.create_task(batcher.run_forever())
        results = await asyncio.gather(*map(batcher.submit, items), return_exceptions=True)
        runner.cancel()
        return results

    return asyncio.run(submit_items()), batches


def test_concurrent_inputs_share_one_batch():
    assert submit_concurrently([1, 2, 4]) == ([1, 0.5, 0.25], [[1, 2, 4]])


def test_exception_reaches_only_its_own_caller():
    (first, error, last), _ = submit_concurrently([1, 0, 4])
    assert (first, type(error), last) == (1, ZeroDivisionError, 0.25)
