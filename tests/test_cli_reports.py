"""What `kiln bench` and `kiln inspect` report beyond latency: profiles, streams, traces, NVTX ranges and web pages."""

import html.parser
import itertools
import json
import os
import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest

from cli_support import DIGITS, QUICK, assert_refused
from support import Random, f32, parse_unnamed

MODEL = DIGITS / "digits.onnx"


def save(folder, signature, body, **weights):
    onnx.save(parse_unnamed(17, f"{signature} {{ {body} }}", **weights), folder / "model.onnx")
    return folder / "model.onnx"


def bench(kiln, *arguments, **options):
    return json.loads(kiln("bench", *arguments, *QUICK, "--json", **options).stdout)


# ---- Profiles

RNG = Random(0)
WEIGHTS = {"w": RNG.dense(48, 32), "b": RNG.floats(32), "filter": RNG.conv(1, 3, 3, 3), "table": RNG.floats(1000, 8)}
# The input, the nodes, and the operations and 4-byte words moved at N = 5.
WORK = {
    "matmul": ("float[N,48]", "p = MatMul(x, w)  y = Add(p, b)", 2 * 5 * 48 * 32, 5 * 48 + 48 * 32 + 32 + 5 * 32),
    "conv": ("float[N,3,9,9]", "y = Conv<strides=[2,2]>(x, filter)", 2 * 5 * 16 * 27, 5 * 3 * 81 + 27 + 5 * 16),
    "lookup": ("int64[N]", "y = Gather(table, x)", 0, 2 * 5 + 5 * 8 + 5 * 8),
}


@pytest.mark.parametrize("case", WORK)
def test_a_profile_counts_operations_and_bytes(kiln, target, tmp_path, case):
    kind, body, flops, words = WORK[case]
    model = save(tmp_path, f"({kind} x) => (float[] y)", body, **WEIGHTS)
    group = bench(kiln, model, "--dumpProfile", f"--target={target}", "--dim=N=5")["profile"]["groups"][-1]
    assert group["tflops"] * group["ms"] * 1e9 == pytest.approx(flops, rel=0.02)
    assert group["gb_per_second"] * group["ms"] * 1e6 == pytest.approx(4 * words, rel=0.02)
    assert group["tactic"]
    assert "y" in group["nodes"]


def test_the_text_profile_names_every_node(kiln, target):
    text = kiln("bench", MODEL, *QUICK, "--dumpProfile", f"--target={target}").stdout
    assert "TFLOP/s" in text
    for group in json.loads(kiln("inspect", MODEL, "--json", f"--target={target}").stdout)["groups"]:
        assert all(node in text for node in group["nodes"])


def test_groups_know_which_they_follow(kiln, target, tmp_path):
    body = "a = MatMul(x, w)  b = Softmax<axis=0>(a)  c = MatMul(a, w)  y = MatMul(b, c)"
    model = save(tmp_path, "(float[16,16] x) => (float[16,16] y)", body, w=RNG.dense(16, 16))
    groups = json.loads(kiln("inspect", model, "--json", f"--target={target}").stdout)["groups"]
    names = {group["number"]: group["nodes"][0] for group in groups}
    edges = {(names[source], names[group["number"]]) for group in groups for source in group["after"]}
    assert {(a, b) for a, b in edges if a != b} == {("a", "b"), ("a", "c"), ("b", "y"), ("c", "y")}


def test_groups_name_the_tensors_between_them(kiln, tmp_path):
    model = save(
        tmp_path,
        "(float[N,16] x) => (float[N,4] y)",
        "a = Gemm(x, v, b)  y = MatMul(a, w)",
        b=RNG.floats(8),
        v=RNG.dense(16, 8),
        w=RNG.dense(8, 4),
    )
    first, second = json.loads(kiln("inspect", model, "--json", "--shapes=x:2x16", "--target=cpu").stdout)["groups"]
    assert [each["name"] for each in first["reads"] + second["writes"]] == ["x", "y"]
    assert first["writes"] == second["reads"]
    assert [(each["dtype"], each["shape"][1]) for each in first["writes"]] == [("float32", 8)]


# ---- Streams and traces


def test_streams_and_their_trace(kiln, target, tmp_path):
    flags = ["--streams=3", "--dumpProfile", "--exportTrace", tmp_path / "trace.json", f"--target={target}"]
    report = json.loads(kiln("bench", MODEL, "--warmUp=0", "--duration=0", "--iterations=90", "--json", *flags).stdout)
    streams = report["streams"]
    assert (streams["count"], streams["iterations"]) == (3, 90)

    events = json.loads((tmp_path / "trace.json").read_text())
    processes = {
        event["args"]["name"].split(",")[0]: event["pid"] for event in events if event["name"] == "process_name"
    }
    slices = {name: [e for e in events if e["ph"] == "X" and e["pid"] == pid] for name, pid in processes.items()}
    assert [event["args"] for event in slices["Groups"]] == report["profile"]["groups"]
    assert len(slices["Runs"]) == len(slices["Streams"]) == 90
    seconds = max(event["ts"] + event["dur"] for event in slices["Streams"]) / 1e6
    assert streams["runs_per_second"] == pytest.approx(90 / seconds, rel=0.01)
    for _, track in itertools.groupby((event for event in events if event["ph"] == "X"), lambda event: event["tid"]):
        assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(track))


def test_streams_take_shape_inputs_and_late_sizes(kiln, target, tmp_path):
    body = "wide = Expand(x, shape)  y = NonZero(wide)"
    model = save(tmp_path, "(float[4] x, int64[2] shape) => (int64[2,K] y)", body)
    assert bench(kiln, model, "--streams=2", "--shapes=shape:3x4", f"--target={target}")["streams"]["iterations"] == 3


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--streams=0"], 2, ["--streams", "1"]),
        (["--exportTrace=nowhere/trace.json"], 1, ["no folder 'nowhere'"]),
        (["--exportTrace=model.onnx"], 1, ["would overwrite"]),
        (["--html=."], 1, ["is a folder"]),
    ],
)
def test_refusals(kiln, tmp_path, flags, status, words):
    shutil.copy(MODEL, tmp_path / "model.onnx")
    assert_refused(kiln, tmp_path, ["bench", "model.onnx", *flags], words, status)


def test_a_profiler_gets_nested_nvtx_ranges(kiln, build_folder):
    profiler = build_folder / "tests" / "c" / "libnvtx_profiler.so"
    if not profiler.exists():
        pytest.skip("needs a build with KILN_BUILD_TESTS")
    environment = os.environ | {"NVTX_INJECTION64_PATH": str(profiler)}
    done = kiln("bench", MODEL, *QUICK, "--dumpProfile", "--json", env=environment)
    pushed = re.findall(r"^push (.*)$", done.stderr, re.MULTILINE)
    assert len(pushed) == done.stderr.count("pop\n")
    assert {"kiln_context_bind", "kiln_context_run", "kiln_context_time"} <= set(pushed)
    for group in json.loads(done.stdout)["profile"]["groups"]:
        assert any(name.startswith(f"{group['number']} {group['operation']}") for name in pushed)


# ---- Pages

MARKUP = "</script><b id='injected'>&amp;<!-- {{script}}"


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append((self.lasttag, data))


@pytest.fixture(params=["inspect", "bench", "verify"])
def page(request, kiln, tmp_path):
    """Of a model that overflows in a node whose name is markup."""
    body = "p = MatMul(x, w)  large = Mul(p, gain)  y = MatMul(large, w)"
    model = parse_unnamed(17, f"(float[4,16] x, float[1] gain) => (float[4,16] y) {{ {body} }}", w=RNG.dense(16, 16))
    model.graph.node[1].name = MARKUP
    onnx.save(model, tmp_path / "<i>.onnx")
    np.save(tmp_path / "gain.npy", f32([1e7]))
    command, gain = request.param, f"--input=gain={tmp_path / 'gain.npy'}"
    flags = {"inspect": [], "bench": QUICK, "verify": [gain]}[command]
    path = tmp_path / "page.html"
    kiln(command, tmp_path / "<i>.onnx", "--fp16", "--html", path, *flags, status=int(command == "verify"))
    return command, path


def test_a_page_is_self_contained_and_holds_names_as_data(page):
    command, path = page
    parsed = Page(path.read_text())
    assert [tag for tag, _ in parsed.elements if tag in ("script", "b", "i")] == ["script", "script"]
    assert not any({"src", "href"} & set(attributes) for _, attributes in parsed.elements)
    data = json.loads(next(text for tag, text in parsed.texts if tag == "script"))
    assert data["command"] == command
    assert any(MARKUP in group["nodes"] for group in data["engine"]["groups"])


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_draws_the_page_and_names_stay_text(page, tmp_path):
    command, path = page
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    arguments = ["chromium", *flags, f"--user-data-dir={tmp_path / 'browser'}", path.as_uri()]
    drawn = Page(subprocess.run(arguments, capture_output=True, text=True, check=True, timeout=120).stdout)
    extra = {"inspect": set(), "bench": {"Time for each group"}, "verify": {"Error along the network"}}[command]
    assert {text for tag, text in drawn.texts if tag == "h2"} >= {"Fused graph"} | extra
    assert ("h1", "<i>.onnx") in drawn.texts
    assert any(MARKUP in text for tag, text in drawn.texts if tag == "td")
    assert not any(tag == "i" or attributes.get("id") == "injected" for tag, attributes in drawn.elements)
    assert ("circle", "var(--float16)") in [(tag, attributes.get("fill")) for tag, attributes in drawn.elements]
