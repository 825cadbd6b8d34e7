"""`kiln serve`, through Triton's own client."""

import http.client
import ipaddress
import json
import re
import socket
import urllib.request

import numpy as np
import onnx
import psutil
import pytest
import tritonclient.http as triton
from ray_support import PATIENCE_SECONDS, family, kiln_serve, ray_environment, wait_for  # noqa: F401
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from cli_support import DIGITS
from support import Random, assert_close, parse, run_onnxruntime

MODEL = parse(
    17,
    """(int64[n,s] ids, float[n,s,8] x) => (float[n,s,4] y, int64[n,s] best) {
        rows = Gather(table, ids)
        sum = Add(rows, x)
        y = MatMul(sum, w)
        best = ArgMax<axis=2, keepdims=0>(y)
    }""",
    table=Random(0).floats(50, 8),
    w=Random(1).dense(8, 4),
)
LIMIT = 1 << 20


@pytest.fixture(scope="module")
def server(build_folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("served") / "tagger.onnx"
    onnx.save(MODEL, path)
    flags = ["--dim=n=1:4:8", "--dim=s=1:4:16", "--replicas=2", "--maxDelay=200", "--maxRequestSize=1"]
    with kiln_serve(build_folder, path, *flags) as served:
        yield served


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server[1], concurrency=24, network_timeout=PATIENCE_SECONDS) as client:
        yield client


def sample(seed, rows=1, length=4):
    return {"ids": Random(seed).ints(0, 50, rows, length), "x": Random(seed).floats(rows, length, 8)}


def tensors(arrays, binary=True):
    return [
        triton.InferInput(name, list(x.shape), np_to_triton_dtype(x.dtype)).set_data_from_numpy(x, binary)
        for name, x in arrays.items()
    ]


def assert_right(result, arrays):
    for name, want in run_onnxruntime(MODEL, arrays).items():
        assert_close(result.as_numpy(name), want)


def metric(server, name):
    """By replica."""
    from prometheus_client.parser import text_string_to_metric_families

    text = urllib.request.urlopen(f"http://{server[1]}/metrics").read().decode()
    samples = [sample for each in text_string_to_metric_families(text) for sample in each.samples]
    return {sample.labels.get("replica"): sample.value for sample in samples if sample.name == name}


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("tagger", "1")
    assert not client.is_model_ready("other")
    assert client.get_server_metadata()["name"] == "tensorkiln"
    metadata = client.get_model_metadata("tagger")
    assert metadata["platform"] == "tensorkiln_cpu"
    assert metadata["outputs"][0] == {"name": "y", "datatype": "FP32", "shape": [-1, -1, 4]}


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary", [True, False])
def test_answers_match_onnxruntime(client, binary, compression):
    arrays, wanted = sample(0, 8, 5), [triton.InferRequestedOutput(name, binary) for name in ("best", "y")]
    options = {"request_compression_algorithm": compression, "response_compression_algorithm": compression}
    result = client.infer("tagger", tensors(arrays, binary), outputs=wanted, request_id="r1", **options)
    assert_right(result, arrays)
    assert result.get_response()["id"] == "r1"


def test_requests_are_batched_over_both_replicas_and_a_bad_one_fails_alone(server, client):
    def send(requests):
        pending = [client.async_infer("tagger", tensors(arrays)) for arrays in requests]
        for arrays, each in zip(requests, pending, strict=True):
            if arrays["ids"].max() < 50:
                assert_right(each.get_result(), arrays)
                continue
            with pytest.raises(InferenceServerException, match=r"\[400\].*index out of range.*'ids'"):
                each.get_result()

    for _ in range(3):
        send([sample(seed, 1 + seed % 2) for seed in range(24)])
    requests, runs = metric(server, "kiln_batch_requests_sum"), metric(server, "kiln_batch_requests_count")
    assert len(runs) == 2 and all(requests[replica] > runs[replica] for replica in runs)
    mixed = [sample(seed) for seed in range(24)]
    for arrays in mixed[::5]:
        arrays["ids"][0, 0] = 50
    send(mixed)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"ids": sample(0)["ids"]}, "[400] input 'x' is missing"),
        (sample(0) | {"x": np.zeros((1, 4, 8))}, "[400] input 'x' has datatype 'FP64'"),
        (sample(0) | {"ids": np.array([[b"a"]], object)}, "[400] input 'ids' has datatype 'BYTES'"),
        (sample(0, 9), "[400] the inputs are outside every profile: profile 0 takes 'ids' from 1x1 to 8x16, not 9x4"),
        (sample(0, 8, 8192), f"[413] the request is larger than {LIMIT} bytes"),
    ],
    ids=["missing", "type", "bytes", "profile", "size"],
)
def test_a_bad_request_is_refused(client, arrays, message):
    with pytest.raises(InferenceServerException, match=re.escape(message)):
        client.infer("tagger", tensors(arrays))
    assert_right(client.infer("tagger", tensors(sample(1, 8))), sample(1, 8))


def test_the_listener_itself_refuses_a_large_body_of_unknown_length(server):
    before = metric(server, "kiln_request_seconds_count")
    connection = http.client.HTTPConnection(server[1], timeout=PATIENCE_SECONDS)
    connection.request("POST", "/v2/models/tagger/infer", (bytes(LIMIT // 4) for _ in range(5)))
    reply = connection.getresponse()
    assert reply.status == 413 and "--maxRequestSize" in json.load(reply)["error"]
    assert metric(server, "kiln_request_seconds_count") == before


def test_every_socket_is_on_loopback_and_no_dashboard_runs(server):
    processes = family(server[0])
    sockets = [each for process in processes for each in process.net_connections()]
    assert sum(each.status == psutil.CONN_LISTEN for each in sockets) > 10
    for each in sockets:
        for end in filter(None, (each.laddr, each.raddr)):
            assert ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback, each
    assert not [process for process in processes if "dashboard.py" in " ".join(process.cmdline())]


def test_a_replica_that_dies_is_replaced(server, client):
    old = set(metric(server, "kiln_run_seconds_count"))
    next(each for each in family(server[0]) if each.name().startswith("ray::ServeRepli")).kill()
    wait_for(lambda: len(now := set(metric(server, "kiln_run_seconds_count"))) == 2 and now != old)
    assert_right(client.infer("tagger", tensors(sample(2, 8))), sample(2, 8))


def test_a_taken_port_and_a_bad_name_fail_before_ray_starts(kiln):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = kiln("serve", DIGITS / "digits.onnx", f"--port={taken.getsockname()[1]}", status=1)
    assert "Address already in use; give another --host or --port" in done.stderr
    assert "'a/b' cannot be a model's name" in kiln("serve", DIGITS / "digits.onnx", "--name=a/b", status=1).stderr


def test_a_model_that_cannot_be_served_fails_before_ray_starts(kiln, tmp_path):
    onnx.save(parse(19, "(float[n] x) => (float8e4m3fn[n] y) { y = Cast<to=17>(x) }"), tmp_path / "narrow.onnx")
    done = kiln("serve", tmp_path / "narrow.onnx", "--port=0", status=1)
    assert done.stderr.startswith("kiln: error: output 'y' is float8_e4m3fn")
