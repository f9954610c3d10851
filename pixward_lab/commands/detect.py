"""`pixward detect`: a guard's verdict on each of many files."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields
from itertools import batched
from typing import Annotated, Any

from pixward.errors import PixwardError, Refused
from pixward_lab.commands.options import GUARD_OPTION, MODEL_OPTION, InputPaths, JsonFlag, Option, Weights
lazy from pixward.detection.decodings import Decodings, list_decodings
lazy from pixward.files.decode import read_file
lazy from pixward.files.discovery import InputFile, escape_unprintable, find_files
lazy from pixward.files.limits import DEFAULT_LIMITS
lazy from pixward.guard import FileVerdict, Guard
lazy from pixward_lab.guarding.classifiers import load_guard

_BATCH_SIZE = 16


def detect(
    paths: InputPaths,
    *,
    guard: Annotated[str, GUARD_OPTION],
    model: Annotated[str | None, MODEL_OPTION] = None,
    weights: Weights = None,
    memory_size: Annotated[
        int, Option(metavar="N", help="also flag near-duplicates of the last N flagged images")
    ] = 0,
    as_json: JsonFlag = False,
) -> int:
    """Classify image files, and flag those that look adversarial."""
    files = [file for path in paths for file in find_files(path)]
    if not files:
        raise PixwardError(f"There are no files in {', '.join(map(str, paths))}.")
    loaded_guard, exit_status = load_guard(guard, model, weights, memory_size), 0
    for batch in batched(files, _BATCH_SIZE, strict=False):
        for record in _detect_files(batch, loaded_guard):
            exit_status = max(exit_status, 2 if record["reason"] else int(record["adversarial"]))
            print(json.dumps(record) if as_json else escape_unprintable(_format_record(record)), flush=True)
    return exit_status


def _detect_files(files: Sequence[InputFile], guard: Guard) -> Iterator[dict[str, Any]]:
    results = [_decode_file(file, guard) for file in files]
    verdicts = iter(guard.detect_batch([result for result in results if not isinstance(result, str)]))
    for file, result in zip(files, results, strict=True):
        if isinstance(result, str):
            empty_verdict = dict.fromkeys(field.name for field in fields(FileVerdict))
            yield {"input": str(file.path), "status": "refused", "reason": result} | empty_verdict
        else:
            yield {"input": str(file.path), "status": "ok", "reason": None} | asdict(next(verdicts))


def _decode_file(file: InputFile, guard: Guard) -> Decodings | str:
    """The file's decodings, or the reason why it is refused."""
    try:
        return file.error or list_decodings(read_file(file.path, DEFAULT_LIMITS), guard.preprocessor)
    except Refused as error:
        return str(error)


def _format_record(record: dict[str, Any]) -> str:
    if record["reason"]:
        return f"{record['input']}: refused. {record['reason']}"
    label = f"{record['label']} ({record['class_name']})" if record["class_name"] else record["label"]
    verdict = "FLAGGED" if record["adversarial"] else "not flagged"
    if record["adversarial"] and record["decoding"] != "default":
        verdict += f" ({record['decoding']})"
    return f"{record['input']}: label {label}, score {record['score']:.2f}, {verdict}"
