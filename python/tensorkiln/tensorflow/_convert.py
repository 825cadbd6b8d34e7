"""From a model and its samples to segments and their engines."""

import fnmatch
import itertools
import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from .._build import Strategy, build
from .._errors import Error, choice
from .._models import Path
from .._partition import find_regions
from .._writer import check_options
from ._converted import Converted, Signature
from ._graph import Graph, freeze, names
from ._segment import Segment
from ._translate import Translator, why_not

Sample = tuple[Sequence[Any], Mapping[str, Any]]  # arguments by place and by name


def convert(
    model: Path | Callable[..., Any],
    input_fn: Callable[[], Iterable[Any]] | None = None,
    *,
    strategy: Strategy = "range",
    minimum_segment_size: int = 3,
    deny: Iterable[str] = (),
    signature_key: str = "serving_default",
    tags: Iterable[str] | None = None,
    **options: Any,
) -> Converted:
    """Freezes a model, and builds an engine for each segment of ops that TensorKiln supports.

    Args:
        model: A SavedModel's folder, a concrete function, a `tf.function`, a Keras model or any function of tensors.
        input_fn: Yields samples: a tensor, a tuple or list of arguments, or a dict of them by name. Their shapes make
            the profiles, outside which TensorFlow runs. Without it, engines take every shape.
        strategy: How the samples become profiles.
        minimum_segment_size: A connected piece of fewer ops stays with TensorFlow.
        deny: These stay too: op names or types, which may hold "*".
        signature_key: Which function of a SavedModel to convert.
        tags: Which of its graphs, if it has several.
        options: Keywords of `tensorkiln.build`. With `quantize` or `max_error`, the samples are also measured on.
    """
    choice("strategy", strategy, Strategy)
    check_options(options, "TensorFlow", also_refused={"dims"})
    samples = _samples(input_fn)
    if isinstance(model, str | os.PathLike):
        model, function = _read(model, signature_key, tags)
    else:
        function = _trace(model, samples)
    graph = Graph(freeze(function))
    signature = _signature(function, graph, model)
    inputs = [signature.bind(graph, *sample) + signature.resources for sample in samples]
    regions, left_out = _partition(graph, [deny] if isinstance(deny, str) else list(deny), minimum_segment_size)
    boundaries = [graph.boundary(nodes) for nodes in regions]
    entering = {tensor.name: tensor for tensors, _ in boundaries for tensor in tensors}
    probe = graph.function.prune(graph.function.inputs, entering) if inputs and entering else None
    measures = bool(options.get("max_error") or (options.get("quantize") and options.get("calibration") is None))
    seen = [_observe(probe(*tensors), measures) for tensors in inputs] if probe else []

    segments = []
    for nodes, (ins, outs) in zip(regions, boundaries, strict=True):
        examples = [{name: values[name] for name in names(ins)} for values in seen]
        translator = Translator(graph, ins)
        for name in nodes:
            translator.op(graph.ops[name])
        measured = examples if measures and examples else None
        try:
            engine = build(translator.finish(outs), examples=examples, strategy=strategy, samples=measured, **options)
        except Error as error:
            if error.code not in ("invalid_model", "unsupported"):
                raise
            logging.getLogger("tensorkiln").warning("TensorFlow keeps the segment of %r: %s", nodes[0], error)
            left_out |= dict.fromkeys(nodes, f"its segment cannot be built: {error}")
        else:
            segments.append(Segment(graph, nodes, engine))
    return Converted(graph, signature, segments, left_out)


def _samples(input_fn: Callable[[], Iterable[Any]] | None) -> list[Sample]:
    if input_fn is None:
        return []
    if not callable(input_fn):
        raise Error(f"input_fn is a {type(input_fn).__name__}; give a function that yields samples")
    samples: list[Sample] = [
        ((), given)
        if isinstance(given, Mapping)
        else (tuple(given) if isinstance(given, list | tuple) else (given,), {})
        for given in input_fn()
    ]
    if not samples:
        raise Error("input_fn gave no sample; yield at least one, or leave it out")
    return samples


def _read(folder: Path, key: str, tags: Iterable[str] | None) -> tuple[Any, Any]:
    try:
        model = tf.saved_model.load(os.fspath(folder), tags)
    except (OSError, RuntimeError, ValueError, tf.errors.OpError) as error:
        raise Error(f"cannot read a SavedModel in {os.fspath(folder)!r}: {error}", "file_error") from error
    if key not in model.signatures:
        raise Error(f"the SavedModel has no signature {key!r}; set signature_key to one of {list(model.signatures)}")
    return model, model.signatures[key]


def _trace(model: Any, samples: list[Sample]) -> Any:
    """Unless the model has a signature, axis 0 is left open, and so is each axis in which the samples differ."""
    if isinstance(model, tf.types.experimental.ConcreteFunction):
        return model
    if getattr(model, "input_signature", None) is not None:
        return model.get_concrete_function()
    if not callable(model):
        raise Error(f"model is a {type(model).__name__}; give a SavedModel's folder, a Keras model or a function")
    if not samples:
        raise Error("the model has no input signature; give input_fn, or a concrete function")

    def spec(*values: Any) -> Any:
        tensors = [tf.convert_to_tensor(value) for value in values]
        axes = zip(*(tensor.shape for tensor in tensors), strict=True)
        shape = [sizes[0] if axis and len(set(sizes)) == 1 else None for axis, sizes in enumerate(axes)]
        return tf.TensorSpec(shape, tensors[0].dtype)

    try:
        arguments, keywords = tf.nest.map_structure(spec, *samples)
    except (TypeError, ValueError) as error:
        raise Error(f"the samples must be tensors or arrays of the same number and ranks: {error}") from error
    return (model if hasattr(model, "get_concrete_function") else tf.function(model)).get_concrete_function(
        *arguments, **keywords
    )


def _signature(function: Any, graph: Graph, owner: object) -> Signature:
    arguments, keywords = function.structured_input_signature or (
        [tf.TensorSpec.from_tensor(x) for x in graph.function.inputs],
        {},
    )
    leaves = tf.nest.flatten([arguments, keywords, function.structured_outputs])
    if any(
        isinstance(leaf, tf.TypeSpec | tf.__internal__.CompositeTensor) and not isinstance(leaf, tf.TensorSpec)
        for leaf in leaves
    ):
        raise Error("the function takes or gives a ragged or sparse tensor; wrap it in one of dense tensors")
    specs = [
        tf.TensorSpec.from_spec(s, key) if isinstance(s, tf.TensorSpec) else s for key, s in sorted(keywords.items())
    ]
    given = [spec.name for spec in tf.nest.flatten([arguments, specs]) if isinstance(spec, tf.TensorSpec)]
    captured = dict(zip(names(function.inputs[len(given) :]), function.captured_inputs, strict=True))
    numbers = itertools.count()
    result = tf.nest.map_structure(lambda leaf: None if leaf is None else next(numbers), function.structured_outputs)
    return Signature(given, result, [captured[name] for name in names(graph.function.inputs[len(given) :])], owner)


def _partition(graph: Graph, deny: list[str], minimum_size: int) -> tuple[list[list[str]], dict[str, str]]:
    def reason(op: Any) -> str | None:
        rules = (rule for rule in deny if fnmatch.fnmatchcase(op.name, rule) or fnmatch.fnmatchcase(op.type, rule))
        return f"it is denied by {rule!r}" if (rule := next(rules, None)) else why_not(graph, op)

    reasons = {name: reason(op) for name, op in graph.ops.items()}
    regions = find_regions({name: not why for name, why in reasons.items()}, graph.edges(), min_size=minimum_size)
    taken = set(itertools.chain(*regions))
    small = f"its segment would have fewer than {minimum_size} ops"
    return regions, {name: why or small for name, why in reasons.items() if name not in taken}


def _observe(tensors: Mapping[str, Any], keeps_values: bool) -> dict[str, Any]:
    """A profile needs only shapes, and the values of what could be sizes."""
    return {name: x.numpy() if keeps_values or x.shape.rank <= 1 else tuple(x.shape) for name, x in tensors.items()}
