"""Convolution, pooling, resizing, sampling and detection at dynamic shapes, against ONNX Runtime and NumPy."""

import numpy as np
import pytest

import tensorkiln
from layers import check, layer
from support import Random, assert_close, run_onnxruntime, run_reference

IMAGE = "float[n,4,m,k] x"
SIZES = [(1, 7, 8), (2, 12, 9), (3, 6, 21)]

CONVOLUTIONS = [
    ("float[6,2,3,2] w, float[6] wb", "y = Conv<group=2, strides=[2,1], dilations=[1,3], pads=[0,1,2,0]>(x, w, wb)"),
    ("float[3,4,4,3] w", 'y = Conv<auto_pad="SAME_UPPER", strides=[2,3]>(x, w)'),
    ("float[3,4,4,3] w", 'y = Conv<auto_pad="SAME_LOWER", strides=[3,2]>(x, w)'),
    ("float[8,1,3,3] w", 'y = Conv<auto_pad="VALID", group=4>(x, w)'),
    ("float[5,4,3] w", "t = Reshape(x, [0, 0, -1]); y = Conv<strides=[2], pads=[4,1]>(t, w)"),
    ("float[3,1,2,3,3] w", "t = Unsqueeze(x, [1]); y = Conv<pads=[1,1,0,0,1,2]>(t, w)"),
    ("float[4,3,3,4] w, float[6] wb", "y = ConvTranspose<group=2, strides=[2,3], pads=[1,0,0,2]>(x, w, wb)"),
    ("float[4,2,3,3] w", "y = ConvTranspose<strides=[2,2], dilations=[2,1], output_padding=[1,1]>(x, w)"),
    ("float[4,2,3,4] w", 'y = ConvTranspose<strides=[2,2], auto_pad="SAME_UPPER">(x, w)'),
    ("float[4,2,3,4] w", 'y = ConvTranspose<strides=[2,2], auto_pad="SAME_LOWER">(x, w)'),
    ("float[4,2,2,2] w", "y = ConvTranspose<strides=[2,2], pads=[3,2,2,3]>(x, w)"),
    ("float[n,4,2,3] given", "y = Conv(x, given)"),
]


@pytest.mark.parametrize(("weights", "body"), CONVOLUTIONS)
def test_convolution(target, weights, body):
    check(target, f"{IMAGE}, {weights}", body, SIZES)


POOLS = [
    "y, y2 = MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,1], ceil_mode=1>(x)",
    "y, y2 = MaxPool<kernel_shape=[2,2], dilations=[2,3], storage_order=1>(x)",
    'y = MaxPool<kernel_shape=[3,4], strides=[2,3], auto_pad="SAME_LOWER">(x)',
    "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)",
    "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, count_include_pad=1>(x)",
    'y = AveragePool<kernel_shape=[2,3], strides=[2,2], auto_pad="SAME_UPPER">(x)',
    "y = AveragePool<kernel_shape=[2,3], dilations=[2,2], pads=[1,1,0,2]>(x)",
    "y = LpPool<kernel_shape=[2,3], p=3, pads=[1,0,0,1]>(x)",
    "y = GlobalAveragePool(x); y2 = GlobalMaxPool(x); y3 = GlobalLpPool(x)",
    """t, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)
    y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(t, i)""",
]


@pytest.mark.parametrize("body", POOLS)
def test_pooling(target, body):
    check(target, IMAGE, body, [(1, 8, 8), (2, 12, 10)] if "Unpool" in body else SIZES)


def test_unpooling_undoes_pooling_of_an_odd_size(target):
    body = """t, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x); s = Shape(x)
    y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(t, i, s)"""
    check(target, IMAGE, body, SIZES)


TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_nearest_resizing(target, transform, rounding):
    node = f'Resize<coordinate_transformation_mode="{transform}", nearest_mode="{rounding}">'
    body = f'y = {node}(x, "", [1.0, 1.0, 2.0, 4.0]); y2 = {node}(x, "", [1.0, 1.0, 0.5, 2.0])'
    check(target, IMAGE, body, [(1, 8, 8), (2, 12, 6)], 18 if transform == "align_corners" else 19)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("filter_", ['mode="linear"', 'mode="cubic"', 'mode="cubic", exclude_outside=1'])
def test_resizing_to_the_size_of_another_tensor(target, transform, filter_):
    body = f"""a = Shape<end=2>(x); b = Shape(other); s = Concat<axis=0>(a, b)
    y = Resize<coordinate_transformation_mode="{transform}", {filter_}>(x, "", "", s)"""
    check(target, IMAGE + ", float[k,m] other", body, SIZES)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiased_resizing(target, mode):
    body = f'y = Resize<mode="{mode}", antialias=1, axes=[2,3]>(x, "", "", [5, 4])'
    check(target, IMAGE, body, SIZES, oracle=run_reference)


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, "y = Upsample<scales=[1.0,1.0,2.0,3.0]>(x)"),
        (9, 'y = Upsample<mode="linear">(x, [1.0, 1.0, 2.0, 1.5])'),
        (10, "y = Resize(x, [1.0, 1.0, 0.5, 2.5])"),
    ],
)
def test_old_resizing(target, opset, body):
    check(target, IMAGE, body, SIZES, opset)


@pytest.mark.parametrize(("producer", "oracle"), [("pytorch", run_onnxruntime), ("", run_reference)])
def test_corners_align_as_the_exporter_meant(target, tmp_path, producer, oracle):
    body = 'y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, "", [1.0, 1.0, 1.5, 0.75])'
    model, feeds = layer(IMAGE, body), {"x": Random(0).floats(1, 4, 5, 7)}
    model.producer_name = producer
    tensorkiln.build(model, target=target).save(tmp_path / "engine")
    assert_close(tensorkiln.load(tmp_path / "engine").run(feeds)["y"], oracle(model, feeds)["y"])


def test_scales_given_at_run_time(target):
    body = 'y = Resize<mode="linear">(x, "", scales)'
    check(target, IMAGE + ", float[4] scales", body, SIZES, scales=lambda n, **_: [1, 1, n, 1.5])


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sampling(target, mode, padding):
    options = f'mode="{mode}", padding_mode="{padding}"'
    body = f"y = GridSample<{options}>(x, grid); y2 = GridSample<{options}, align_corners=1>(x, grid)"
    check(target, IMAGE + ", float[n,3,m,2] grid", body, SIZES[:2], grid=(-1.6, 1.6))


def test_affine_grid(target):
    body = "s = Shape(x); y = AffineGrid(theta, s); y2 = AffineGrid<align_corners=1>(theta, s)"
    check(target, IMAGE + ", float[n,2,3] theta", body, SIZES)


def test_deformable_convolution(target):
    inputs = IMAGE + ", float[6,2,3,3] w, float[n,36,m,k] offset, float[6] wb, float[n,18,m,k] mask"
    body = "y = DeformConv<group=2, offset_group=2, pads=[1,1,1,1]>(x, w, offset, wb, mask)"
    check(target, inputs, body, [(1, 3, 4), (2, 4, 3)], oracle=run_reference)


def test_col2im(target):
    body = "y = Col2Im<strides=[2,1], pads=[1,0,0,1], dilations=[1,2]>(x, [5, 6], [2, 3])"
    check(target, "float[n,12,9] x", body, [(1,), (3,)])


def regions(k, **_):
    corners = np.sort(Random(k).between(-2, 22, k, 2, 2), axis=1)
    return corners.reshape(k, 4)


@pytest.mark.parametrize("opset", [10, 16])
@pytest.mark.parametrize("options", ["sampling_ratio=2", "spatial_scale=0.5", 'mode="max"'])
def test_roi_align(target, opset, options):
    body = f"y = RoiAlign<output_height=3, output_width=2, {options}>(x, rois, images)"
    inputs = "float[n,4,m,16] x, float[k,4] rois, int64[k] images"
    sizes = [(2, 12, 5), (3, 20, 1), (2, 12, 0)]
    check(target, inputs, body, sizes, opset, rois=regions, images=(0, 2))


def test_max_roi_pool(target):
    def numbered(k, **_):
        return np.c_[np.arange(k) % 2, regions(k)]

    body = "y = MaxRoiPool<pooled_shape=[3,2], spatial_scale=0.75>(x, rois)"
    check(target, "float[n,4,m,16] x, float[k,5] rois", body, [(2, 12, 9), (3, 20, 1)], rois=numbered)


@pytest.mark.parametrize("centred", [0, 1])
def test_non_max_suppression(target, centred):
    body = f"""y = NonMaxSuppression<center_point_box={centred}>(boxes, scores, [7], [0.3], [0.2])
    y2 = NonMaxSuppression<center_point_box={centred}>(boxes, scores, [MAX], [0.1])
    y3 = NonMaxSuppression(boxes, scores)"""
    sizes = [(2, 3, 50), (1, 1, 1), (1, 2, 300), (1, 2, 0)]
    check(target, "float[n,k,4] boxes, float[n,m,k] scores", body, sizes, boxes=(0.1, 1))


def overlap(a, b):
    common = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return common / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - common)


def detect(boxes, scores, agnostic):
    """One image's detections as (box, score, class), with class 1 as the background. `boxes` has one for each class."""
    found = []
    for place in np.argsort(-scores, axis=None, kind="stable"):
        number, label = divmod(place, scores.shape[1])
        box, score = boxes[number, label], scores[number, label]
        rivals = [other for other, _, its_label in found if agnostic or its_label == label]
        if label != 1 and score >= 0.6 and all(overlap(box, other) <= 0.3 for other in rivals):
            found.append((box, score, label))
    return found[:12]


@pytest.mark.parametrize("form", ["corners", "agnostic", "per_class", "anchors"])
def test_efficient_nms(target, form):
    random = Random(3)
    extra = ", float[1,k,4] anchors" if form == "anchors" else ""
    model = layer(
        f"float[n,k,{'3,' * (form == 'per_class')}4] boxes, float[n,k,3] scores{extra}",
        f"y, y2, y3, y4 = TRT.EfficientNMS_TRT<background_class=1, score_threshold=0.6, iou_threshold=0.3, "
        f"max_output_boxes=12, score_activation=1, class_agnostic={int(form == 'agnostic')}, "
        f'box_coding={int(form == "anchors")}, plugin_version="1">(boxes, scores{", anchors" * (form == "anchors")})',
    )
    engine = tensorkiln.build(model, target=target)
    for images, count in ((2, 40), (1, 3)):
        centres, sizes = random.between(0.2, 0.8, 2, images, count, 3 if form == "per_class" else 1, 2)
        feeds = {"scores": random.floats(images, count, 3)}
        if form == "anchors":
            anchors = feeds["anchors"] = random.between(0.3, 0.9, 1, count, 4)
            start, unit = anchors[:, :, None, :2], anchors[:, :, None, 2:]
            given = np.concatenate([(centres - start) / unit, np.log(sizes / unit)], -1)
        corners = np.concatenate([centres - sizes / 2, centres + sizes / 2], -1)
        feeds["boxes"] = corners if form == "per_class" else (given if form == "anchors" else corners)[:, :, 0]
        counts, *results = engine.run(feeds).values()
        for image in range(images):
            scores = 1 / (1 + np.exp(-feeds["scores"][image]))
            found = detect(np.broadcast_to(corners[image], (count, 3, 4)), scores, form == "agnostic")
            assert_close(counts[image], np.int32([len(found)]))
            found += [(np.zeros(4), 0, 0)] * (12 - len(found))
            for column, dtype in enumerate((np.float32, np.float32, np.int32)):
                assert_close(results[column][image], np.array([row[column] for row in found], dtype))


def test_deformable_attention_plugin(target):
    """The expected values come from GridSample, which is how Deformable DETR spells the same thing."""
    inputs = "float[n,26,2,8] value, float[n,m,2,2,3,2] places, float[n,m,2,2,3] shares"
    plugin = "y = TRT.MultiscaleDeformableAttnPlugin_TRT(value, wsizes, [0, 20], places, shares)"

    def spelled_out(_, feeds):
        sampler = layer("float[n,8,h,v] x, float[n,m,3,2] grid", "y = GridSample(x, grid)")
        total = 0
        for level, (start, height, width) in enumerate(((0, 4, 5), (20, 2, 3))):
            image = feeds["value"][:, start : start + height * width].transpose(0, 2, 3, 1)
            grid = 2 * feeds["places"][:, :, :, level].swapaxes(1, 2) - 1
            given = {"x": image.reshape(-1, 8, height, width), "grid": grid.reshape(-1, *grid.shape[2:])}
            samples = run_reference(sampler, given)["y"].reshape(len(grid), 2, 8, -1, 3)
            total = total + np.einsum("nhcmp,nmhp->nmhc", samples, feeds["shares"][:, :, :, level])
        return {"y": total}

    values = {"places": (-0.2, 1.2), "wsizes": [[4, 5], [2, 3]]}
    check(target, inputs + ", int32[2,2] wsizes", plugin, [(1, 5), (2, 3)], oracle=spelled_out, **values)
