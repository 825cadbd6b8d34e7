// Draws the page from its data. Names come from files that others wrote: they only ever become text nodes.
"use strict";

const { model, command, engine, bench, verify } = JSON.parse(document.getElementById("data").textContent);
const ROW_HEIGHT = 24;
const LANE_WIDTH = 10;
const MOST_LANES = 24;

// ---- Elements and numbers

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const scientific = (value) => (!Number.isFinite(value) ? "∞" : value === 0 ? "0" : value.toExponential(2));
const rounded = (value, digits = 3) => (value === null ? "–" : String(Number(value.toPrecision(digits))));
const outcome = (passed) => html("span", { class: passed ? "good" : "bad" }, passed ? "passed" : "failed");

function bytes(count) {
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), 4);
  return `${rounded(count / 1024 ** power, 4)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function range({ min, max, nans, infinities }) {
  const notes = [nans && `${nans} NaN`, infinities && `${infinities} infinite`];
  return [min !== null && `${rounded(min, 5)} to ${rounded(max, 5)}`, ...notes].filter(Boolean).join(", ");
}

const shellWord = (word) => (/^[\w+=/.,:@%-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
const colour = (dtype) => `var(--${/^b?float(16|32|64)$/.test(dtype) ? dtype : "other"})`;

// Each column has a `title`, a function `cell` of the item, and perhaps `numeric` and `width`.
function table(columns, items, attributesOf = () => ({})) {
  const align = (column) => (column.numeric ? "number" : "");
  const header = columns.map((c) => html("th", { class: align(c), style: `width: ${c.width ?? "auto"}` }, c.title));
  const row = (item) =>
    html("tr", attributesOf(item), columns.map((c) => html("td", { class: align(c) }, c.cell(item))));
  return html("table", {}, html("thead", {}, html("tr", {}, header)), html("tbody", {}, items.map(row)));
}

const section = (title, ...children) => html("section", {}, html("h2", {}, title), children);

// ---- Groups, joined with their times and errors. An error of null is infinite.

const groups = engine.groups.map((group, row) => ({ ...group, row, edges: [] }));
const groupByNumber = new Map(groups.map((group) => [group.number, group]));
const groupByNode = new Map(groups.flatMap((group) => group.nodes.map((node) => [node, group])));
const profile = bench?.profile;
const tensors = verify?.tensors ?? [];
const culprit = verify?.culprit;

for (const timed of profile?.groups ?? []) Object.assign(groupByNumber.get(timed.number) ?? {}, timed);
for (const tensor of tensors) {
  const group = groupByNode.get(tensor.node);
  if (group) group.error = Math.max(group.error ?? 0, tensor.error ?? Infinity);
}

const details = html("aside", {});
let selected = null;

function select(group, scroll) {
  if (!group) return;
  for (const [each, on] of [[selected, false], [group, true]])
    for (const element of each ? [each.element, ...each.edges] : []) element.classList.toggle("selected", on);
  selected = group;
  const facts = [group.dtype, group.reason, group.shape, `${group.tactic} ${group.detail}`];
  details.replaceChildren(
    html("p", {}, html("b", {}, `${group.number} ${group.operation}`), ` · ${facts.filter(Boolean).join(" · ")}`),
    html("p", {}, group.nodes.join(", ")),
  );
  if (scroll) group.element.scrollIntoView({ block: "center" });
}

// ---- Summary

function summary() {
  const facts = [
    verify && ["Result", outcome(verify.passed)],
    verify && ["Tolerance", String(verify.tolerance)],
    bench && ["Median latency", `${rounded(bench.latency_ms.median, 4)} ms`],
    bench && ["p99", `${rounded(bench.latency_ms.p99, 4)} ms`],
    bench && ["Runs a second", rounded((bench.streams ?? bench).runs_per_second, 4)],
    ["Precision", engine.precision + (engine.tf32 ? ", TF32" : "")],
    ["Groups", groups.length],
    ["Weights", bytes(engine.weight_bytes)],
    engine.scratch_bytes !== null && ["Scratch", bytes(engine.scratch_bytes)],
  ];
  const port = (p) => `${p.name}: ${p.dtype} [${p.shape?.map((size) => (size < 0 ? "?" : size)).join(", ") ?? "…"}]`;
  return html("header", {},
    html("h1", {}, model),
    html("p", { class: "faint" }, `kiln ${command} on ${engine.target} (${engine.device})`),
    html("dl", { class: "facts" },
      facts.filter(Boolean).map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value)))),
    html("p", { class: "faint" },
      (bench ?? engine).inputs.map(port).join("; "), " → ", engine.outputs.map(port).join("; ")));
}

// ---- Verification

function outputs() {
  const finite = (value, format) => (value === null ? "–" : format(value));
  const followed = verify.samples.filter((sample) => sample.choices);
  const scoreError = followed.reduce((most, { choices }) => Math.max(most, choices.score_error ?? Infinity), 0);
  return section("Outputs, each on its worst sample",
    table([
      { title: "Output", cell: (o) => o.name },
      { title: "Relative L2", numeric: true, cell: (o) => finite(o.relative_l2, scientific) },
      { title: "Largest error", numeric: true, cell: (o) => finite(o.largest_error, scientific) },
      { title: "Cosine", numeric: true, cell: (o) => finite(o.cosine, (value) => value.toFixed(6)) },
      { title: "NaN", numeric: true, cell: (o) => o.nans },
      { title: "Infinity", numeric: true, cell: (o) => o.infinities },
      { title: "", numeric: true, cell: (o) => outcome(o.passed) },
      { title: "Sample", cell: (o) => o.sample },
    ], verify.outputs),
    followed.length > 0 && html("p", { class: "faint" },
      `On ${followed.length} of ${verify.samples.length} samples the engine `,
      "chooses differently among scores, and the reference was made to follow it. ",
      `The scores are off by ${scientific(scoreError)}: `, outcome(scoreError <= verify.tolerance), "."));
}

function diagnosis() {
  const verdicts = {
    node: "makes the error.",
    group: "ends the fused group that makes the error.",
    diffuse: "adds to an error that builds up over many nodes.",
  };
  return section("Where the error is made",
    html("p", {},
      "Node ", html("span", { class: "bad" }, culprit.node), ` (${culprit.op_type}) ${verdicts[culprit.kind]}`),
    table([
      { title: "", cell: (t) => (t === culprit ? "result" : "input") },
      { title: "Tensor", cell: (t) => t.name },
      { title: "In the engine", cell: (t) => range(t.range) },
      { title: "In the reference", cell: (t) => range(t.reference_range) },
      { title: "Error", numeric: true, cell: (t) => scientific(t.error) },
    ], [...culprit.inputs, culprit]),
    verify.fix.flag && html("p", {}, html("code", {}, shellWord(verify.fix.flag))),
    html("p", {}, verify.fix.advice));
}

// ---- Charts

const CHART = { width: 1200, height: 190, left: 56, top: 10 };

// `ticks` are [label, height] pairs, where heights run from 0 to 1. `marks` is given the mappings to x and y.
function chart(count, ticks, marks) {
  const step = (CHART.width - CHART.left) / count;
  const x = (index) => CHART.left + index * step;
  const y = (height) => CHART.top + (1 - height) * (CHART.height - 2 * CHART.top);
  const line = (height, kind) =>
    svg("line", { class: kind, x1: CHART.left, x2: CHART.width, y1: y(height), y2: y(height) });
  return svg("svg", { class: "chart", viewBox: `0 0 ${CHART.width} ${CHART.height}` },
    ticks.map(([label, height, kind = "grid"]) =>
      [line(height, kind), svg("text", { x: CHART.left - 6, y: y(height) + 4, "text-anchor": "end" }, label)]),
    marks(x, y, step));
}

function errorChart() {
  const [least, most] = [-8, 2]; // powers of ten, whose ends stand for 0 and infinity
  const height = (error) => (Math.min(Math.max(Math.log10(error ?? Infinity), least), most) - least) / (most - least);
  const ticks = [["0", 0], ...[-6, -4, -2, 0].map((power) => [`1e${power}`, height(10 ** power)]), ["∞", 1]];
  const dot = (tensor, cx, cy) => svg("circle",
    { class: "mark", cx, cy, r: tensor.name === culprit?.name ? 6 : 3,
      click: () => select(groupByNode.get(tensor.node), true),
      fill: tensor.name === culprit?.name ? "var(--bad)" : colour(groupByNode.get(tensor.node)?.dtype) },
    svg("title", {}, `${tensor.name}\nerror ${scientific(tensor.error)}\n${range(tensor.range)}`));
  return section("Error along the network",
    html("p", { class: "faint" },
      "The error of each tensor that leaves a group, in order. The dashes are the tolerance."),
    chart(tensors.length, [...ticks, ["", height(verify.tolerance), "limit"]],
      (x, y) => tensors.map((tensor, i) => dot(tensor, x(i + 0.5), y(height(tensor.error))))));
}

function timeChart() {
  const timed = profile.groups;
  const longest = timed.reduce((most, group) => Math.max(most, group.ms), 1e-9);
  const bar = (group, x, width, y) => svg("rect",
    { class: "mark", x, width, y: y(group.ms / longest), height: y(0) - y(group.ms / longest),
      fill: colour(group.dtype), click: () => select(groupByNumber.get(group.number), true) },
    svg("title", {}, `${group.number} ${group.operation}\n${rounded(group.ms)} ms\n${group.nodes[0] ?? ""}`));
  return section("Time for each group",
    html("p", { class: "faint" },
      `Milliseconds with each group run alone, in order: ${rounded(profile.total_ms, 4)} in all.`),
    chart(timed.length, [0, 0.5, 1].map((height) => [rounded(height * longest, 2), height]),
      (x, y, step) => timed.map((group, i) => bar(group, x(i), step * 0.85, y))));
}

// ---- The graph: a row for each group, and a lane for each result until its last reader

function assignLanes() {
  const sourcesOf = (group) => group.after.map((number) => groupByNumber.get(number)).filter(Boolean);
  for (const group of groups) for (const source of sourcesOf(group)) source.lastReader = group.row;
  const busyUntil = [];
  for (const group of groups) {
    group.sources = sourcesOf(group);
    const free = busyUntil.findIndex((row) => row <= group.row);
    group.lane = free < 0 ? busyUntil.length : free;
    busyUntil[group.lane] = group.lastReader ?? group.row;
  }
  return busyUntil.length;
}

function wiring() {
  const lanes = assignLanes();
  const width = LANE_WIDTH * Math.min(1, MOST_LANES / lanes);
  const x = (group) => LANE_WIDTH + group.lane * width;
  const y = (group) => (group.row + 1.5) * ROW_HEIGHT;
  const edge = (from, to) => {
    const bend = y(to) - ROW_HEIGHT * 0.6;
    const path = svg("path", { d: `M${x(from)} ${y(from)}V${bend}Q${x(from)} ${y(to)} ${x(to)} ${y(to)}` });
    from.edges.push(path);
    to.edges.push(path);
    return path;
  };
  return svg("svg", { width: 2 * LANE_WIDTH + lanes * width, height: (groups.length + 1) * ROW_HEIGHT },
    groups.map((group) => group.sources.map((source) => edge(source, group))),
    groups.map((group) => svg("circle", { cx: x(group), cy: y(group), r: 4.5, fill: colour(group.dtype) })));
}

const swatch = (dtype) => html("span", { class: "swatch", style: `background: ${colour(dtype)}` });

function graphColumns() {
  const measured = (key) => (group) => (group[key] ? rounded(group[key]) : "");
  const error = (group) => ("error" in group ? scientific(group.error) : "");
  return [
    { title: "#", numeric: true, width: "48px", cell: (group) => group.number },
    { title: "Operation", width: "17%", cell: (group) => group.operation },
    { title: "Precision", width: "96px", cell: (group) => [swatch(group.dtype), group.dtype] },
    !profile && groups.some((group) => group.reason) && { title: "Why", width: "20%", cell: (group) => group.reason },
    { title: "Shape", width: "17%", cell: (group) => group.shape },
    profile && { title: "Tactic", width: "12%", cell: (group) => `${group.tactic} ${group.detail}` },
    profile && { title: "ms", numeric: true, width: "76px", cell: measured("ms") },
    profile && { title: "TFLOP/s", numeric: true, width: "76px", cell: measured("tflops") },
    profile && { title: "GB/s", numeric: true, width: "64px", cell: measured("gb_per_second") },
    verify && { title: "Error", numeric: true, width: "80px", cell: error },
    { title: "ONNX nodes", cell: (group) => group.nodes.join(", ") },
  ].filter(Boolean);
}

function filter(event) {
  const wanted = event.target.value.toLowerCase();
  const matches = (group) =>
    [group.operation, group.dtype, ...group.nodes].some((text) => text.toLowerCase().includes(wanted));
  for (const group of groups) group.element.classList.toggle("dimmed", !matches(group));
}

function graph() {
  if (!groups.length) return section("Fused graph", html("p", { class: "faint" }, "The engine has no groups yet."));
  const rows = table(graphColumns(), groups, (group) =>
    ({ class: group.nodes.includes(culprit?.node) ? "culprit" : "", click: () => select(group, false) }));
  [...rows.tBodies[0].rows].forEach((element, row) => (groups[row].element = element));
  const counts = new Map();
  for (const { dtype } of groups) counts.set(dtype, (counts.get(dtype) ?? 0) + 1);
  return section("Fused graph",
    html("div", { class: "toolbar" },
      html("input", { type: "search", placeholder: "Find a node or operation", "aria-label": "Find", input: filter }),
      [...counts].map(([dtype, count]) => html("span", {}, swatch(dtype), `${dtype} (${count})`))),
    html("div", { class: "graph" }, wiring(), rows));
}

document.title = `${model} · kiln ${command}`;
fill(document.body, {}, [
  summary(),
  verify && outputs(),
  culprit && diagnosis(),
  tensors.length > 0 && errorChart(),
  profile?.groups.length > 0 && timeChart(),
  graph(),
  details,
]);
