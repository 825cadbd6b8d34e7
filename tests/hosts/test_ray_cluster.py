"""Serving and batch inference on a cluster of two nodes, of which the last test kills one."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import tritonclient.http as triton
from ray_support import PATIENCE_SECONDS, kiln_serve, ray_environment, two_nodes, wait_for  # noqa: F401

import tensorkiln
from cli_support import DIGITS
from support import Random, assert_close, run_onnxruntime
from tensorkiln.ray import Predictor

MODEL = DIGITS / "digits.onnx"
IMAGES = Random(0).between(0, 1, 2000, 1, 8, 8)
SCORES = run_onnxruntime(onnx.load(MODEL), {"image": IMAGES})["scores"]


@pytest.fixture(scope="module")
def cluster():
    with two_nodes(cpus=2) as cluster:
        yield cluster


def test_serving_on_a_running_cluster(cluster, build_folder, kiln, tmp_path):
    import ray

    kiln("build", MODEL, "-o", tmp_path / "digits.kiln", "--target=cpu")
    flags = [f"--rayAddress={cluster.address}", "--replicas=2", "--threads=2"]
    with kiln_serve(build_folder, tmp_path / "digits.kiln", *flags) as (_, address):
        assert not ray.available_resources().get("CPU")  # so each node has a replica
        image = triton.InferInput("image", list(IMAGES.shape), "FP32").set_data_from_numpy(IMAGES)
        with triton.InferenceServerClient(address, network_timeout=PATIENCE_SECONDS) as client:
            assert_close(client.infer("digits", [image]).as_numpy("scores"), SCORES)
    wait_for(lambda: ray.available_resources().get("CPU") == 4)


def test_a_replica_that_cannot_start_says_why(cluster, kiln, tmp_path):
    engine = tmp_path / "stripped.kiln"
    tensorkiln.build(MODEL, target="cpu").save(engine, weights="stripped")
    done = kiln("serve", engine, f"--rayAddress={cluster.address}", "--port=0", status=1, timeout=PATIENCE_SECONDS)
    assert "kiln: error: a replica did not start: the engine was saved without weights" in done.stderr


@pytest.mark.parametrize("victim", ["worker", "node"])
def test_a_death_loses_no_row_and_duplicates_none(cluster, tmp_path, victim):
    import ray

    [node] = cluster.worker_nodes
    doomed, stalled, patience = node.node_id, tmp_path / "stalled", PATIENCE_SECONDS

    class Stalling(Predictor):
        """Once, the worker on the second node stops in the middle of its second block. The other waits for that."""

        batches = 0

        def __call__(self, batch):
            self.batches += 1
            if ray.get_runtime_context().get_node_id() != doomed:
                deadline = time.monotonic() + patience
                while not stalled.is_symlink() and time.monotonic() < deadline:
                    time.sleep(0.1)
            elif self.batches == 7 and not stalled.is_symlink():
                stalled.symlink_to(str(os.getpid()))
                time.sleep(patience)
            return super().__call__(batch) | {"pid": np.full(len(batch["id"]), os.getpid())}

    items = [{"id": index, "image": image} for index, image in enumerate(IMAGES)]
    dataset = ray.data.from_items(items, override_num_blocks=20)
    scored = dataset.map_batches(
        Stalling,
        fn_constructor_args=[ray.put(MODEL.read_bytes())],
        fn_constructor_kwargs={"dims": {"batch": (1, 8, 8)}, "engine_cache": tmp_path / "cache"},
        batch_size=20,
        compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=2, max_size=2),
        num_cpus=2,  # a whole node
    )

    def kill():
        wait_for(stalled.is_symlink)
        pid = int(os.readlink(stalled))
        if victim == "node":
            cluster.remove_node(node, allow_graceful=False)
        else:
            os.kill(pid, signal.SIGKILL)
        return pid

    with ThreadPoolExecutor() as pool:
        killed = pool.submit(kill)
        rows = sorted(scored.take_all(), key=lambda row: row["id"])
    assert [row["id"] for row in rows] == list(range(len(IMAGES)))
    assert_close(np.stack([row["scores"] for row in rows]), SCORES)
    assert sum(row["pid"] == killed.result() for row in rows) <= 100  # its first block, and none of the second
    assert any((tmp_path / "cache").iterdir())
