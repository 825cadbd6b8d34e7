/* The flags of trtexec 8.5 to 11.1. docs/trtexec.md lists the same ones. */
#include "trtexec.h"

static const flag_group model_flags = {
    "Model and engine",
    (const flag_spec[]){{"--onnx", "FILE", "The model to build."},
                        {"--saveEngine", "FILE", "Write the engine. It is TensorKiln's own, and no TensorRT plan."},
                        {"--loadEngine", "FILE", "Load an engine instead of building one."},
                        {"--staticPlugins", "LIBRARY", "Load a TensorKiln plugin. TensorRT's own cannot be loaded.",
                         "--plugins", .repeats = true},
                        {"--dynamicPlugins", "LIBRARY", "The same.", .repeats = true},
                        {"--skipInference", NULL, "Stop before running.", "--buildOnly"},
                        {"--getPlanVersionOnly", NULL, "Print the release that wrote the engine, and stop."},
                        {"--timeDeserialize", NULL, "Time the loading of the engine, and stop."},
                        {0}}};

static const flag_group shapes_flags = {
    "Shapes, written NAME:1x3x224x224,NAME:scalar, where NAME may hold one '*'",
    (const flag_spec[]){
        {"--minShapes", "SHAPES", "The least shapes to build for.", .repeats = true},
        {"--optShapes", "SHAPES", "The shapes to be fastest at.", .repeats = true},
        {"--maxShapes", "SHAPES", "The greatest shapes to build for.", .repeats = true},
        {"--shapes", "SHAPES", "The shapes to run. Alone, also the only shapes to build for."},
        {"--profile", "N", "The range flags after it belong to profile N. Count from 0.", .repeats = true},
        {"--useProfile", "N", "Run in this profile."},
        {"--dumpOptimizationProfile", NULL, "Print the profiles."},
        {0}}};

static const flag_group precision_flags = {
    "Precision",
    (const flag_spec[]){
        {"--fp16", NULL, "Store weights and the activations around matrix work in float16."},
        {"--bf16", NULL, "The same in bfloat16."},
        {"--int8", NULL,
         "Run matrix work in int8. Without Q/DQ nodes or --calib, scales are made up, for timing only."},
        {"--fp8", NULL, "The same in FP8, with the scales of --calib. A model's own FP8 nodes need no flag."},
        {"--best", NULL, "The same as --fp16 --int8."},
        {"--calib", "FILE", "Take the scales from this calibration cache."},
        {"--inputIOFormats", "TYPE:LAYOUT,...",
         "One for all inputs, or one for each: fp16:chw, int8:dla_hwc4. TYPE may be left out."},
        {"--outputIOFormats", "TYPE:LAYOUT,...", "The same for outputs."},
        {"--noTF32", NULL, "Keep float32 matrix work off TF32 tensor cores."},
        {"--stronglyTyped", NULL, "Take every type from the model, and drop the precision flags."},
        {"--precisionConstraints", "none|prefer|obey", "Under none, the default, the next two flags have no effect."},
        {"--layerPrecisions", "LAYER:TYPE,...", "Fix nodes to a precision, by name or operator type, with '*'."},
        {"--layerOutputTypes", "LAYER:TYPE,...", "The same for their outputs. TYPE+TYPE gives one for each."},
        {0}}};

static const flag_group builder_flags = {
    "Building",
    (const flag_spec[]){
        {"--memPoolSize", "POOL:SIZE,...", "Limit the workspace of any one kernel: workspace:512 (MiB), 64K, 2GiB.",
         .repeats = true},
        {"--workspace", "MiB", "The same as --memPoolSize=workspace:MiB."},
        {"--builderOptimizationLevel", "N", "How many GPU kernels to time: 0 for none, up to 5. Default 3."},
        {"--heuristic", NULL, "The same as --builderOptimizationLevel=0."},
        {"--tacticSources", "+A,-B", "+CUDNN lets cuDNN's attention compete. Other sources change nothing."},
        {"--timingCacheFile", "FILE", "Take the fastest GPU kernels from this file, and add what is timed now."},
        {"--noBuilderCache", NULL, "Neither read nor fill the user's cache of timings and compiled kernels.",
         "--noCompilationCache", .repeats = true},
        {"--profilingVerbosity", "layer_names_only|detailed|none", "With detailed, layer information has objects.",
         "--nvtxMode"},
        {0}}};

static const flag_group weight_flags = {
    "Refitting",
    (const flag_spec[]){
        {"--refit", NULL, "Save no weight rounded, so that any few of them can be replaced."},
        {"--stripWeights", NULL, "Save the engine without its weights.", "--weightless"},
        {"--stripAllWeights", NULL, "The same."},
        {"--refitFromOnnx", "FILE", "Run with this model's weights. An engine that has none also takes --onnx."},
        {"--dumpRefit", NULL, "Print the weights that can be replaced."},
        {"--timeRefit", NULL, "Time a refit."},
        {0}}};

static const flag_group hardware_flags = {
    "Device", (const flag_spec[]){
                  {"--device", "N", "Which GPU. Default 0."},
                  {"--useDLACore", "N", "Build for DLA, and run in a software model of it. Nothing runs on a DLA."},
                  {"--allowGPUFallback", NULL, "Leave to the GPU what DLA cannot run, instead of failing."},
                  {"--layerDeviceTypes", "LAYER:GPU|DLA,...", "Place nodes."},
                  {"--buildDLAStandalone", NULL,
                   "Make --saveEngine a folder of what NVIDIA's compiler needs. It is no loadable."},
                  {0}}};

static const flag_group inference_flags = {
    "Timing, which ends once both the iterations and the duration are reached",
    (const flag_spec[]){
        {"--iterations", "N", "The least number of timed queries on each stream. Default 10."},
        {"--warmUp", "MS", "Milliseconds of untimed queries first. Default 200."},
        {"--duration", "S", "The least number of seconds, or -1 to run until interrupted. Default 3."},
        {"--sleepTime", "MS", "Wait this long before the first query."},
        {"--idleTime", "MS", "Wait this long between queries."},
        {"--infStreams", "N", "Run N contexts at once. Default 1.", "--streams"},
        {"--noDataTransfers", NULL, "Leave inputs and outputs on the device: the default of release 11."},
        {"--includeDataTransfers", NULL, "Copy them for each query: the default before release 11."},
        {"--loadInputs", "NAME:FILE,...", "Inputs as raw bytes, or as .npy files. Others are made up.",
         .repeats = true},
        {0}}};

static const flag_group accuracy_flags = {
    "Accuracy",
    (const flag_spec[]){
        {"--loadRefOutputs", "NAME:FILE,...", "Compare these outputs with files.", .repeats = true},
        {"--refPair", "N", "The --loadInputs and --loadRefOutputs after it form pair N.", .repeats = true},
        {"--accuracyThreshold", "E", "Fail if an output's loss is above this."},
        {"--accuracyAlgorithm", "l0|l1|l2|lInf|cos",
         "The loss: the share of elements out of tolerance (the default), the mean absolute, mean squared or largest "
         "error, or 1 less the cosine."},
        {"--atol", "E", "The absolute tolerance of l0. Default 1e-5."},
        {"--rtol", "E", "The relative tolerance of l0. Default 1e-5."},
        {0}}};

static const flag_group reporting_flags = {
    "Reporting", (const flag_spec[]){{"--verbose", NULL, "Show the whole log."},
                                     {"--avgRuns", "N", "Print the average of each N queries. Default 10."},
                                     {"--percentile", "P,...", "The percentiles of the summary. Default 90,95,99."},
                                     {"--dumpOutput", NULL, "Print the outputs."},
                                     {"--dumpRawBindingsToFile", NULL,
                                      "Write each input and output to a .raw file in the current folder."},
                                     {"--dumpProfile", NULL, "Print the time of each fused group."},
                                     {"--dumpLayerInfo", NULL, "Print the fused groups."},
                                     {"--exportTimes", "FILE", "Write the times of each query as JSON."},
                                     {"--exportOutput", "FILE", "Write the outputs as JSON."},
                                     {"--exportProfile", "FILE", "Write the time of each fused group as JSON."},
                                     {"--exportLayerInfo", "FILE", "Write the fused groups as JSON."},
                                     {"--help", NULL, "Show this text.", "-h"},
                                     {0}}};

static const flag_group debug_flags = {
    "Tensors inside the model",
    (const flag_spec[]){{"--markDebug", "NAMES", "Choose tensors for --saveAllDebugTensors."},
                        {"--saveDebugTensors", "NAME:FILE,...", "Write these tensors as raw bytes."},
                        {"--saveAllDebugTensors", "FORMATS",
                         "Write those that are marked in the current folder: summary,numpy,string,raw."},
                        {0}}};

static const flag_group own_flags = {
    "TensorKiln's own",
    (const flag_spec[]){
        {"--target", "auto|cpu|cuda", "By default cuda where a GPU answers, else cpu."},
        {"--dlaChip", "orin|xavier", "Whose DLA limits apply. Default orin."},
        {"--cpuThreads", "N", "CPU threads. Default: all that the process may use."},
        {"--gpuArch", "N", "Compile for this architecture, such as 90, with no GPU, and stop before running."},
        {"--ignoreEngineCode", NULL, "Compile again instead of trusting the code in an engine file."},
        {0}}};

#define PORTABLE "Every engine opens on any device and in later releases."
#define ONE_RUNTIME "There is one runtime, and no engine holds a copy of it."
#define ONLY_READ "Scales are only read here. 'kiln calibrate' measures them, at any shape."
#define RESIDENT "Weights always stay on the device."
#define TIMINGS "--builderOptimizationLevel alone says how much is timed."
#define GRAPHS "Runs on a GPU always use a CUDA graph."
#define WAITING "The driver decides how to wait."
#define NO_SAFETY "TensorKiln has no safety-certified runtime."

const flag_group idle_flags = {
    "Accepted, with a notice that they have no effect",
    (const flag_spec[]){
        {"--explicitBatch", NULL, "The batch is always an axis of the inputs."},
        {"--explicitPrecision", NULL, "A model's quantizing nodes are always followed."},
        {"--int4", NULL, "Weights are in 4 bits wherever the model has them so."},
        {"--minShapesCalib", "SHAPES", ONLY_READ},
        {"--optShapesCalib", "SHAPES", ONLY_READ},
        {"--maxShapesCalib", "SHAPES", ONLY_READ},
        {"--calibProfile", "N", ONLY_READ},
        {"--avgTiming", "N", TIMINGS},
        {"--minTiming", "N", TIMINGS},
        {"--maxTactics", "N", TIMINGS},
        {"--tilingOptimizationLevel", "N", TIMINGS},
        {"--sparsity", "disable|enable|force", "There are no 2:4 sparse kernels, and weights are never overwritten."},
        {"--preview", "+A,-B", "TensorRT's preview features have no counterpart."},
        {"--decomposableAttentions", "NAMES", "Attention that cannot be fused is always decomposed."},
        {"--pluginInstanceNorm", NULL, "InstanceNormalization is built in."},
        {"--setPluginsToSerialize", "LIBRARY", "An engine never holds a plugin; give --plugins again to load it.",
         .repeats = true},
        {"--directIO", NULL, "Kernels convert inputs and outputs wherever they need to."},
        {"--versionCompatible", NULL, PORTABLE, "--vc"},
        {"--hardwareCompatibilityLevel", "LEVEL", PORTABLE},
        {"--runtimePlatform", "PLATFORM", "An engine is tied to no platform, but TensorKiln runs on Linux alone."},
        {"--excludeLeanRuntime", NULL, ONE_RUNTIME},
        {"--useRuntime", "full|lean|dispatch", ONE_RUNTIME},
        {"--tempdir", "DIR", "No code is unpacked to temporary files."},
        {"--maxAuxStreams", "N", "Independent branches run side by side within one CUDA graph."},
        {"--allowWeightStreaming", NULL, RESIDENT},
        {"--weightStreamingBudget", "SIZE", RESIDENT},
        {"--allocationStrategy", "static|profile|runtime", "Scratch memory is always sized for the shape that runs."},
        {"--persistentCacheRatio", "F", "No part of the L2 cache is set aside."},
        {"--useManagedMemory", NULL, "Tensors are in pinned host memory and in device memory."},
        {"--threads", NULL, "Each stream always has a thread. --cpuThreads sets those of the CPU target."},
        {"--exposeDMA", NULL, "A stream's copies never overlap its own kernels."},
        {"--useCudaGraph", NULL, GRAPHS},
        {"--noCudaGraph", NULL, GRAPHS},
        {"--useSpinWait", NULL, WAITING},
        {"--noSpinWait", NULL, WAITING},
        {"--separateProfileRun", NULL, "Layers are always timed apart from the benchmark."},
        {0}}};

#define ONLY_ONNX "Only ONNX is read; convert the model, and give it with --onnx."
#define NO_IMPLICIT_BATCH "An ONNX model has its batch as an axis; use --shapes, or --minShapes and --maxShapes."

const flag_group refused_flags = {
    "Refused",
    (const flag_spec[]){
        {"--uff", "FILE", ONLY_ONNX},
        {"--uffInput", "INPUT", ONLY_ONNX},
        {"--uffNHWC", NULL, ONLY_ONNX},
        {"--deploy", "FILE", ONLY_ONNX},
        {"--model", "FILE", ONLY_ONNX},
        {"--output", "NAMES", "An ONNX model names its own outputs; leave the flag out."},
        {"--batch", "N", NO_IMPLICIT_BATCH},
        {"--maxBatch", "N", NO_IMPLICIT_BATCH},
        {"--safe", NULL, NO_SAFETY " For DLA, use --buildDLAStandalone."},
        {"--restricted", NULL, NO_SAFETY},
        {"--errorOnTimingCacheMiss", NULL,
         "A miss cannot be made an error. With --builderOptimizationLevel=0 it takes the first guess, untimed."},
        {"--tuneBuildRoutes", "ROUTES",
         "TensorRT's build routes have no counterpart; use --builderOptimizationLevel=5."},
        {0}}};

const command_spec trtexec_command = {
    .name = "trtexec",
    .summary = "Build and time an engine with the flags and the log of TensorRT's trtexec",
    .examples = "  kiln trtexec --onnx=model.onnx --saveEngine=model.kiln --fp16\n"
                "  kiln trtexec --loadEngine=model.kiln --shapes=images:8x3x224x224 --exportTimes=times.json\n",
    .groups = (const flag_group *const[]){&model_flags, &shapes_flags, &precision_flags, &builder_flags, &weight_flags,
                                          &hardware_flags, &inference_flags, &accuracy_flags, &reporting_flags,
                                          &debug_flags, &own_flags, &idle_flags, &refused_flags, NULL},
};
