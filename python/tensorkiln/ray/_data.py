"""Batch inference with Ray Data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._context import check_names
from .._errors import Error
from .._serving.protocol import Tensors
from .._serving.rows import RowLimits, count_rows, join_rows, part_rows
from ._workers import open_engine


class Predictor:
    """For `Dataset.map_batches`: feeds columns to the inputs of their names, and adds a column for each output.

    Args:
        model: An engine or an ONNX model: a path that every node has, bytes, or an `ObjectRef` to bytes.
        columns: By input, the column that feeds it, where the names differ.
        keep: The columns to pass on. By default, those that feed no input.
        options: `plugins`, a list of libraries, and the keywords of `build` or `load`. By default `threads` and
            `target` follow the CPUs and GPUs that Ray gave the worker.
    """

    def __init__(
        self, model: Any, *, columns: Mapping[str, str] | None = None, keep: Sequence[str] | None = None, **options: Any
    ) -> None:
        self.engine = open_engine(model, **options)
        check_names("input", columns or {}, list(self.engine.inputs.items()))
        self._columns = {name: (columns or {}).get(name, name) for name in self.engine.inputs}
        self._keep, self._limits = keep, RowLimits(self.engine)

    def __call__(self, batch: Mapping[str, NDArray[Any]]) -> Tensors:
        keep = [name for name in batch if name not in self._columns.values()] if self._keep is None else self._keep
        for name in [*self._columns.values(), *keep]:
            if name not in batch:
                raise Error(f"the dataset has no column {name!r}; name one of {list(batch)} in `columns` or `keep`")
        for name in keep:
            if name in self.engine.outputs:
                raise Error(f"output {name!r} would replace the column of that name; leave it out of `keep`")
        inputs = {name: batch[column] for name, column in self._columns.items()}
        is_ragged = any(array.dtype == object for array in inputs.values())
        return {name: batch[name] for name in keep} | (self._run_ragged(inputs) if is_ragged else self._run(inputs))

    def _run_ragged(self, inputs: Tensors) -> Tensors:
        """Rows of one shape run together. Ray gives a column of lists, or of varying shapes, as an array of arrays."""
        rows = [
            {name: np.asarray(column[index])[None] for name, column in inputs.items()}
            for index in range(count_rows(inputs) or 0)
        ]
        groups: dict[object, list[int]] = {}
        for index, row in enumerate(rows):
            groups.setdefault(tuple(array.shape for array in row.values()), []).append(index)
        results = {name: np.empty(len(rows), object) for name in self.engine.outputs}
        for indices in groups.values():
            for name, array in self._run(join_rows([rows[index] for index in indices])).items():
                for index, value in zip(indices, array, strict=True):
                    results[name][index] = value
        return {
            name: np.stack(list(column)) if len({value.shape for value in column}) == 1 else column
            for name, column in results.items()
        }

    def _run(self, inputs: Tensors) -> Tensors:
        """Cuts the rows into runs that the profiles take. With none that fits, the engine says what is wrong."""
        total, ranges = count_rows(inputs) or 0, self._limits.ranges(inputs)
        most = max((each[-1] for each in ranges), default=max(total, 1))
        sizes = [min(most, total - start) for start in range(0, total, most)] or [0]
        results = []
        for size, part in zip(sizes, part_rows(inputs, sizes), strict=True):
            padded = min((max(size, each.start) for each in ranges if size < each.stop), default=size)
            if padded > size > 0:  # Copies of a real row are valid where zeros may not be.
                part = {name: array[np.minimum(np.arange(padded), size - 1)] for name, array in part.items()}
            outputs = self.engine.run(part)
            for name, array in outputs.items():
                if array.shape[:1] != (count_rows(part),):
                    raise Error(
                        f"output {name!r} has shape {list(array.shape)} for {count_rows(part)} rows, so it cannot be "
                        "a column; export the model with the batch on axis 0 of every output"
                    )
            results.append({name: array[:size] for name, array in outputs.items()})
        return join_rows(results)
