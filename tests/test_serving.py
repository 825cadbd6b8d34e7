"""The Open Inference protocol and dynamic batching, with real engines and no Ray. tests/hosts/ has Ray."""

import asyncio
import gzip
import json
import re
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorkiln
from support import Random, assert_close, f32, i64, parse
from tensorkiln._serving.bodies import BodyLimit
from tensorkiln._serving.protocol import DATATYPES, Refusal, read_request
from tensorkiln._serving.service import Service, Settings

TABLE = Random(0).floats(10, 2)
LOOKUP = parse(
    17,
    """(int64[n,s] ids, float[n,1,2] bias) => (float[n,s,2] y, int64[n,s] echo) {
        rows = Gather(table, ids)
        y = Add(rows, bias)
        echo = Identity(ids)
    }""",
    table=TABLE,
)
NAMES = {dtype: name for name, dtype in DATATYPES.items()}
IDS = {"name": "ids", "datatype": "INT64", "shape": [1, 2], "data": [3, 4]}
BIAS = {"name": "bias", "datatype": "FP32", "shape": [1, 1, 2], "data": [0.5, 1]}
INFER = "/v2/models/m/infer"


def serving(model=LOOKUP, target="cpu", dims=(), **limits):
    return Service(tensorkiln.build(model, target=target, threads=1, dims=dims), Settings("m", **limits))


@pytest.fixture(scope="module")
def engine():
    return tensorkiln.build(LOOKUP, target="cpu", threads=1, dims={"n": (1, 2, 4), "s": (1, 2, 3)})


@pytest.fixture
def service(engine):
    return Service(engine, Settings("m", max_delay_ms=0, max_request_bytes=100_000))


def asgi(path, chunks, headers, method):
    scope = {"type": "http", "method": method, "path": path}
    scope["headers"] = [(name.lower().encode(), str(value).encode()) for name, value in headers.items()]

    async def receive():
        return {"type": "http.request", "body": chunks.pop(0), "more_body": bool(chunks)}

    return scope, receive


def ask(service, body=b"", headers=None, path=INFER, method="POST"):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return service.answer(*asgi(path, [body[:7], body[7:]], headers or {}, method))


def call(*arguments, **options):
    return asyncio.run(ask(*arguments, **options))


def get(service, path):
    return call(service, path=path, method="GET")


def with_bytes(header, tail):
    text = json.dumps(header).encode()
    return text + tail, {"Inference-Header-Content-Length": len(text)}


def binary(**arrays):
    inputs = [
        {"name": name, "datatype": NAMES[x.dtype], "shape": x.shape, "parameters": {"binary_data_size": x.nbytes}}
        for name, x in arrays.items()
    ]
    header = {"inputs": inputs, "parameters": {"binary_data_output": True}}
    return with_bytes(header, b"".join(x.tobytes() for x in arrays.values()))


def outputs(reply):
    assert reply.status == 200, reply.body
    at, found = int(reply.headers.get("inference-header-content-length", len(reply.body))), {}
    for entry in json.loads(reply.body[:at])["outputs"]:
        dtype, size = DATATYPES[entry["datatype"]], entry.get("parameters", {}).get("binary_data_size", 0)
        flat = np.array(entry["data"], dtype) if "data" in entry else np.frombuffer(reply.body[at : at + size], dtype)
        found[entry["name"]], at = flat.reshape(entry["shape"]), at + size
    assert at == len(reply.body)
    return found


def refusal(reply):
    return reply.status, json.loads(reply.body)["error"]


def together(service, *rounds):
    """The replies to the last round. The requests of a round all arrive before any runs."""

    async def run():
        for requests in rounds:
            replies = await asyncio.gather(*(ask(service, *binary(**each)) for each in requests))
        return replies

    return asyncio.run(run())


def lookups(*shapes, seed=0):
    random = Random(seed)
    return [{"ids": random.ints(0, 10, *shape), "bias": random.floats(shape[0], 1, 2)} for shape in shapes]


def assert_looked_up(reply, request):
    assert_close(outputs(reply)["y"], TABLE[request["ids"]] + request["bias"])
    assert_close(outputs(reply)["echo"], request["ids"])


@pytest.fixture
def runs(monkeypatch):
    """The shape of the first input in each run of any engine."""
    shapes, run = [], tensorkiln.Engine.run

    def recording(self, inputs):
        shapes.append(next(iter(inputs.values())).shape)
        return run(self, inputs)

    monkeypatch.setattr(tensorkiln.Engine, "run", recording)
    return shapes


@pytest.fixture
def unchecked(monkeypatch):
    monkeypatch.setattr("tensorkiln._serving.batching._CHECKED_BATCHES", 0)


def test_health_and_metadata(service):
    for path in ["/v2/health/live", "/v2/health/ready", "/v2/models/m/ready", "/v2/models/m/versions/1/ready"]:
        assert get(service, path).status == 200
    assert json.loads(get(service, "/v2").body)["extensions"] == ["binary_tensor_data"]
    assert json.loads(get(service, "/v2/models/m").body)["inputs"] == [
        {"name": "ids", "datatype": "INT64", "shape": [-1, -1]},
        {"name": "bias", "datatype": "FP32", "shape": [-1, 1, 2]},
    ]
    for path in ["/", "/v2/models/other/ready", "/v2/models/m/versions/2", "/v2/models/m/infer/more"]:
        assert get(service, path).status == 404
    assert (get(service, INFER).status, get(service, INFER).headers["allow"]) == (405, "POST")


def test_json_and_binary_tensors_mix(service):
    ids = {"name": "ids", "datatype": "INT64", "shape": [1, 2], "parameters": {"binary_data_size": 16}}
    wanted = [{"name": "echo", "parameters": {"binary_data": True}}, {"name": "y"}]
    header = {"id": "7", "inputs": [BIAS | {"data": [[[0.5, 1]]]}, ids], "outputs": wanted}
    reply = call(service, *with_bytes(header, i64([3, 4]).tobytes()))
    assert_looked_up(reply, {"ids": i64([[3, 4]]), "bias": f32([0.5, 1])})
    assert reply.body.startswith(b'{"model_name":"m","model_version":"1","id":"7"')
    assert reply.body.endswith(i64([3, 4]).tobytes())
    assert list(outputs(call(service, {"inputs": [IDS, BIAS], "outputs": [{"name": "y"}]}))) == ["y"]


@pytest.mark.parametrize("datatype", DATATYPES)
def test_every_datatype_goes_there_and_back(datatype):
    dtype = DATATYPES[datatype]
    name = {"float32": "float", "float64": "double"}.get(dtype.name, dtype.name)
    service = serving(parse(17, f"({name}[n] x) => ({name}[n] y) {{ y = Identity(x) }}"), max_batch=1)
    values = {"b": [True, False], "f": [-0.5, np.inf], "V": [-0.5, np.inf]}.get(dtype.kind)
    values = values or [int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)]
    text = {"inputs": [{"name": "x", "datatype": datatype, "shape": [2], "data": values}]}
    assert json.loads(call(service, text).body)["outputs"][0]["data"] == values
    for x in [np.array(values, dtype), np.empty(0, dtype)]:
        assert_close(outputs(call(service, *binary(x=x)))["y"], x, 0)


def test_a_scalar_and_a_bool_that_is_not_one():
    service = serving(parse(17, "(bool x) => (bool y) { y = Not(x) }"))
    assert outputs(call(service, *binary(x=np.array(2, np.uint8).view(bool))))["y"].tobytes() == b"\0"


def without_data(entry, size):
    return {key: value for key, value in entry.items() if key != "data"} | {"parameters": {"binary_data_size": size}}


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([IDS], "input 'bias' is missing"),
        ([IDS, BIAS, IDS], "input 'ids' is listed twice"),
        ([IDS | {"name": "id"}, BIAS], "no input named 'id'; its inputs are ['ids', 'bias']"),
        ([IDS | {"datatype": "INT32"}, BIAS], "input 'ids' has datatype 'INT32'; convert it to INT64"),
        ([IDS | {"shape": [2]}, BIAS], "input 'ids' has shape [2], but the model takes [-1, -1]"),
        ([IDS, BIAS | {"shape": [1, 2, 1]}], "input 'bias' has shape [1, 2, 1]"),
        ([IDS | {"shape": [-1, 2]}, BIAS], "input 'ids' needs a \"shape\""),
        ([IDS | {"shape": [True, 2]}, BIAS], "input 'ids' needs a \"shape\""),
        ([IDS | {"shape": [0, 2**63], "data": []}, BIAS], "input 'ids' has a shape that is too large"),
        ([IDS | {"shape": [2**20, 2**20]}, BIAS], "input 'ids' has 2 values"),
        ([IDS | {"data": [[3], [4]]}, BIAS], "input 'ids' must be flat, or nested as its shape"),
        ([IDS | {"data": [3, 4.5]}, BIAS], "input 'ids' holds 4.5, which is not of type INT64"),
        ([IDS | {"data": [3, 2**63]}, BIAS], "input 'ids' holds a number outside the range"),
        ([IDS, BIAS | {"data": [1, None]}], "input 'bias' holds None"),
        ([IDS, BIAS | {"data": [1, "2"]}], "input 'bias' holds '2'"),
        ([IDS, BIAS | {"data": [1, 1e39]}], "input 'bias' holds a number outside the range of FP32"),
        ([IDS, BIAS | {"data": [1, 10**400]}], "input 'bias' holds a number outside the range of FP32"),
        ([IDS | {"parameters": {"binary_data_size": 16}}, BIAS], "input 'ids' must have either"),
        ([without_data(IDS, 8), BIAS], "input 'ids' has binary_data_size 8, but INT64 [1, 2] takes 16"),
        ([without_data(IDS, 16), BIAS], "input 'ids' takes 16 bytes, but the body has only 0 left"),
        ([IDS | {"parameters": {"shared_memory_region": "r"}}, BIAS], "input 'ids' asks for shared_memory_region"),
        ([IDS | {"shape": [1, 4], "data": [1] * 4}, BIAS], "takes 'ids' from 1x1 to 4x3, not 1x4"),
        ([IDS | {"data": [3, 10]}, BIAS], "such as token ids (inputs: 'ids' [1, 2], 'bias' [1, 1, 2])"),
        (
            [IDS | {"shape": [2, 1]}, BIAS | {"shape": [3, 1, 2], "data": [0] * 6}],
            "'ids' [2, 1], 'bias' [3, 1, 2]",
        ),
    ],
)
def test_a_bad_tensor_is_named(service, inputs, message):
    status, error = refusal(call(service, {"inputs": inputs}))
    assert status == 400 and message in error


GOOD = json.dumps({"inputs": [IDS, BIAS]}).encode()


@pytest.mark.parametrize(
    ("body", "headers", "status", "message"),
    [
        (b"", {}, 400, "not valid JSON"),
        (b"[" * 50_000, {}, 400, "not valid JSON"),
        (GOOD + b"\xff", {}, 400, "set Inference-Header-Content-Length"),
        (b"[]", {}, 400, "must be a JSON object"),
        ({"inputs": [IDS, BIAS], "outputs": [{"name": "z"}]}, {}, 400, "no output named 'z'"),
        (GOOD, {"Inference-Header-Content-Length": -1}, 400, "give a number of bytes"),
        (GOOD, {"Inference-Header-Content-Length": 999}, 400, "the body has only"),
        (*with_bytes({"inputs": [without_data(IDS, 16), BIAS]}, bytes(19)), 400, "3 bytes follow input 'ids'"),
        (GOOD, {"Content-Length": 100_001}, 413, "larger than 100000 bytes"),
        (GOOD.ljust(100_001), {}, 413, "larger than 100000 bytes"),
        (gzip.compress(GOOD.ljust(100_001)), {"Content-Encoding": "gzip"}, 413, "larger than 100000 bytes"),
        (gzip.compress(GOOD)[:-3], {"Content-Encoding": "gzip"}, 400, "not one whole gzip stream"),
        (GOOD, {"Content-Encoding": "deflate"}, 400, "not valid deflate"),
        (GOOD, {"Content-Encoding": "br"}, 415, "use gzip, deflate or none"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_is_refused(service, body, headers, status, message):
    got, error = refusal(call(service, body, headers))
    assert got == status and message in error


@pytest.mark.parametrize(
    ("encoding", "encode"), [("identity", bytes), ("gzip", gzip.compress), ("deflate", zlib.compress)]
)
def test_a_body_at_the_limit_is_served(service, encoding, encode):
    reply = call(service, encode(GOOD.ljust(100_000)), {"Content-Encoding": encoding})
    assert outputs(reply)["echo"].tolist() == [[3, 4]]


def test_the_middleware_stops_reading_at_the_limit():
    async def through(chunks):
        seen = []

        async def note(message):
            seen.append(message)

        async def inner(scope, receive, send):
            await note(await receive())

        await BodyLimit(inner, 4)(*asgi(INFER, chunks, {}, "POST"), note)
        return seen[0], chunks

    assert asyncio.run(through([b"ab", b"cd"])) == ({"type": "http.request", "body": b"abcd"}, [])
    start, unread = asyncio.run(through([b"abc", b"de", b"f"]))
    assert (start["status"], unread) == (413, [b"f"])


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["name", "binary_data_size"]), inner),
    max_leaves=6,
)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(["id", "inputs", "outputs", "parameters", *IDS]), JSON, st.booleans())
def test_any_json_is_read_or_refused(engine, key, value, in_tensor):
    header = {"inputs": [IDS | {key: value}, BIAS]} if in_tensor else {"inputs": [IDS, BIAS], key: value}
    try:
        request = read_request(json.dumps(header).encode(), None, engine.inputs, engine.outputs)
    except Refusal as refused:
        assert refused.status == 400
    else:
        assert [(x.dtype, x.ndim) for x in request.inputs.values()] == [(np.int64, 2), (np.float32, 3)]


def test_a_type_that_the_protocol_lacks_is_refused_at_the_start():
    with pytest.raises(tensorkiln.Error, match="output 'y' is float8_e4m3fn, which the Open Inference"):
        serving(parse(19, "(float[n] x) => (float8e4m3fn[n] y) { y = Cast<to=17>(x) }"))


@pytest.mark.parametrize(
    ("rows", "max_batch", "shapes", "expected"),
    [
        (None, 32, [(1, 2), (2, 2), (3, 2)], [(6, 2)]),
        (None, 4, [(3, 2), (2, 2), (1, 2), (9, 2)], [(4, 2), (2, 2), (9, 2)]),
        (None, 1, [(1, 2), (1, 2)], [(1, 2), (1, 2)]),
        (None, 32, [(1, 2), (1, 3), (0, 2), (1, 2), (1, 3)], [(2, 2), (2, 3), (0, 2)]),
        ([(1, 2, 4)], 32, [(1, 2)] * 6, [(4, 2), (2, 2)]),
        ([(1, 2, 2), (5, 5, 5)], 32, [(1, 2)] * 9, [(5, 2), (2, 2), (2, 2)]),
    ],
)
def test_requests_join_within_the_limits(target, unchecked, runs, rows, max_batch, shapes, expected):
    dims = [{"n": each, "s": (1, 2, 3)} for each in rows or []]
    requests = lookups(*shapes)
    replies = together(serving(target=target, dims=dims, max_batch=max_batch), requests)
    assert runs == expected
    for reply, request in zip(replies, requests, strict=True):
        assert_looked_up(reply, request)


def test_a_batch_waits_for_latecomers_but_not_once_it_is_full(unchecked, runs):
    service, requests = serving(max_batch=2, max_delay_ms=1e9), lookups((1, 2), (1, 2))

    async def run():
        first = asyncio.create_task(ask(service, *binary(**requests[0])))
        await asyncio.sleep(0.05)
        return await asyncio.wait_for(asyncio.gather(first, ask(service, *binary(**requests[1]))), 60)

    assert [reply.status for reply in asyncio.run(run())] == [200, 200] and runs == [(2, 2)]


def test_a_bad_request_fails_alone(target, unchecked, runs):
    requests = lookups((2, 2), (2, 2), (1, 2), (2, 2))
    requests[1]["ids"][0, 0] = 99
    replies = together(serving(target=target, dims={"n": (2, 2, 8), "s": 2}), requests)
    assert runs[0] == (6, 2)
    assert [reply.status for reply in replies] == [200, 400, 400, 200]
    assert "index out of range" in refusal(replies[1])[1] and "outside every profile" in refusal(replies[2])[1]
    for index in (0, 3):
        assert_looked_up(replies[index], requests[index])


def test_a_client_that_leaves_harms_no_other(unchecked, runs):
    service, requests = serving(max_batch=3, max_delay_ms=50), lookups((1, 2), (1, 2))

    async def run():
        tasks = [asyncio.create_task(ask(service, *binary(**each))) for each in requests]
        await asyncio.sleep(0)
        tasks[0].cancel()
        return await tasks[1]

    assert_looked_up(asyncio.run(run()), requests[1])
    assert runs == [(1, 2)]


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("m = ReduceMean<axes=[0]>(x) y = Sub(x, m)", "output 'y' of a request changes with the others"),
        ("y = Concat<axis=0>(x, x)", "output 'y' does not have one row for each row"),
    ],
)
def test_a_model_that_mixes_rows_is_not_batched(runs, caplog, nodes, reason):
    model = parse(17, f"(float[n,2] x) => (float[m,2] y) {{ {nodes} }}")
    warm_up, requests = [{"x": f32([[1, 2]])}] * 2, [{"x": f32([[1, 2]])}, {"x": f32([[5, 9]])}]
    replies = together(serving(model), *[warm_up] * 5, requests)
    for reply, request in zip(replies, requests, strict=True):
        assert_close(outputs(reply)["y"], tensorkiln.build(model, target="cpu").run(request)["y"])
    assert caplog.text.count(reason) == 1


def test_only_the_first_batches_run_twice(runs):
    together(serving(), *(lookups((1, 2), (1, 2), seed=seed) for seed in range(5)))
    assert [rows for rows, _ in runs] == [2, 1, 1] * 3 + [2, 2]


def test_a_failed_device_ends_readiness(service, monkeypatch):
    def fail(*_):
        raise tensorkiln.Error("the GPU is gone", "device_error")

    monkeypatch.setattr(tensorkiln.Engine, "run", fail)
    assert call(service, GOOD).status == 500
    assert [get(service, f"/v2/health/{probe}").status for probe in ("live", "ready")] == [200, 503]


def test_metrics_count_requests_and_batches(unchecked):
    service = serving()
    together(service, [*lookups((1, 2), (1, 2), (1, 2)), {"ids": i64([[1]])}])
    samples = dict(re.findall(r"^kiln_(.*) (\S+)$", get(service, "/metrics").body.decode(), re.MULTILINE))
    assert {
        'requests_total{model="m",replica="0",status="200"}': "3",
        'requests_total{model="m",replica="0",status="400"}': "1",
        'batch_requests_bucket{model="m",replica="0",le="2"}': "0",
        'batch_requests_bucket{model="m",replica="0",le="4"}': "1",
        'batch_requests_sum{model="m",replica="0"}': "3.0",
        'request_seconds_bucket{model="m",replica="0",le="+Inf"}': "4",
        'queue_seconds_count{model="m",replica="0"}': "3",
    }.items() <= samples.items()
