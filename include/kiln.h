/* TensorKiln: build an engine from an ONNX model, and run it on an NVIDIA GPU or a CPU.
 *
 * Errors     A function that can fail returns a kiln_status. The library never prints, exits or aborts on bad input,
 *            and a failed call leaves its handles usable.
 * Ownership  Arguments are borrowed for the call unless a comment says otherwise. Every _destroy accepts NULL.
 * Threads    An engine may be shared by any number of threads. A context or an options object serves one thread at a
 *            time; give each thread its own context. */
#ifndef KILN_H
#define KILN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KILN_API __attribute__((visibility("default")))

#define KILN_VERSION "0.1.0"

/* The version of the library that is loaded, which may be newer than KILN_VERSION. */
KILN_API const char *kiln_version(void);

/* Releases memory that a function of this header handed to the caller. */
KILN_API void kiln_free(void *memory);

/* ---- Errors */

/* NULL is success. The caller owns a failure and ends it with kiln_status_destroy. */
typedef struct kiln_error *kiln_status;
#define KILN_OK ((kiln_status)0)

typedef enum {
  KILN_INVALID_ARGUMENT = 1, /* a wrong option, name, shape, type or buffer */
  KILN_INVALID_MODEL = 2,    /* a damaged or inconsistent model or engine file */
  KILN_UNSUPPORTED = 3,      /* valid, but beyond this release or its limits */
  KILN_FILE_ERROR = 4,
  KILN_OUT_OF_MEMORY = 5,
  KILN_DEVICE_ERROR = 6, /* no GPU, no driver, no NVRTC, or a failure in one of them */
  KILN_CANCELLED = 7,
  KILN_INTERNAL_ERROR = 8 /* a fault in TensorKiln */
} kiln_code;

/* 0 for KILN_OK. */
KILN_API kiln_code kiln_status_code(kiln_status status);
/* What went wrong, where, and what to do about it. Valid until the status is destroyed. */
KILN_API const char *kiln_status_message(kiln_status status);
KILN_API void kiln_status_destroy(kiln_status status);

/* ---- Tensors */

/* The numbers are ONNX's. Types narrower than a byte take one byte for each element, in its low bits. */
typedef enum {
  KILN_FLOAT32 = 1,
  KILN_UINT8 = 2,
  KILN_INT8 = 3,
  KILN_UINT16 = 4,
  KILN_INT16 = 5,
  KILN_INT32 = 6,
  KILN_INT64 = 7,
  KILN_BOOL = 9,
  KILN_FLOAT16 = 10,
  KILN_FLOAT64 = 11,
  KILN_UINT32 = 12,
  KILN_UINT64 = 13,
  KILN_BFLOAT16 = 16,
  KILN_FLOAT8_E4M3FN = 17,
  KILN_FLOAT8_E4M3FNUZ = 18,
  KILN_FLOAT8_E5M2 = 19,
  KILN_FLOAT8_E5M2FNUZ = 20,
  KILN_UINT4 = 21,
  KILN_INT4 = 22,
  KILN_FLOAT4_E2M1 = 23,
  KILN_FLOAT8_E8M0 = 24,
  KILN_UINT2 = 25,
  KILN_INT2 = 26
} kiln_dtype;

/* As NumPy and ml_dtypes spell it, such as "float32"; NULL for a number that is no kiln_dtype. */
KILN_API const char *kiln_dtype_name(kiln_dtype dtype);
/* Bytes for each element; 0 for a number that is no kiln_dtype. */
KILN_API size_t kiln_dtype_bytes(kiln_dtype dtype);

/* Converts `count` elements in host memory, rounding to nearest even. The ranges must not overlap. */
KILN_API kiln_status kiln_convert(void *to, kiln_dtype to_dtype, const void *from, kiln_dtype from_dtype, size_t count);

/* On the CPU target the two mean the same. */
typedef enum { KILN_MEMORY_HOST = 0, KILN_MEMORY_DEVICE = 1 } kiln_memory;

enum { KILN_MOST_AXES = 12 };

/* A dense row-major array. It owns nothing. */
typedef struct {
  kiln_dtype dtype;
  kiln_memory memory;
  int rank;
  const int64_t *shape;
  void *data;
} kiln_tensor;

/* Reads a file that holds one ONNX TensorProto, as in ONNX's test data. One kiln_free releases the result. */
KILN_API kiln_status kiln_tensor_read_onnx(const char *path, kiln_tensor **out_tensor);

/* ---- Options, for building and for loading. NULL stands for the defaults wherever options are taken. */

typedef struct kiln_options kiln_options;

KILN_API kiln_status kiln_options_create(kiln_options **out_options);
KILN_API void kiln_options_destroy(kiln_options *options);

/* AUTO builds for CUDA where a GPU answers. It loads an engine for the target that it was built for, or for the CPU
 * if that was CUDA and no GPU answers. */
typedef enum { KILN_TARGET_AUTO = 0, KILN_TARGET_CPU = 1, KILN_TARGET_CUDA = 2 } kiln_target;

/* FP16 and BF16 store weights and the activations around matrix work in 16 bits, and still accumulate in fp32. Inputs
 * and outputs keep the model's types. */
typedef enum { KILN_PRECISION_FP32 = 0, KILN_PRECISION_FP16 = 1, KILN_PRECISION_BF16 = 2 } kiln_precision;

/* An engine for DLA is checked against that chip's limits, and computes its DLA layers in a software model of DLA's
 * arithmetic, on the target's device. It never runs on a DLA. */
typedef enum { KILN_DLA_NONE = 0, KILN_DLA_ORIN = 1, KILN_DLA_XAVIER = 2 } kiln_dla;

/* An engine file keeps the settings marked "built in"; loading ignores them. */
typedef enum {
  KILN_OPTION_TARGET = 1,          /* a kiln_target */
  KILN_OPTION_DEVICE = 2,          /* the GPU's ordinal; default 0 */
  KILN_OPTION_THREADS = 3,         /* CPU threads; default 0, which is all that the process may use */
  KILN_OPTION_PRECISION = 4,       /* built in: a kiln_precision */
  KILN_OPTION_TF32 = 5,            /* built in: 1 lets fp32 matrix work use TF32 tensor cores; default 0 */
  KILN_OPTION_WORKSPACE_BYTES = 6, /* built in: most temporary memory for any one kernel; default -1, no limit */
  KILN_OPTION_REFERENCE = 7,       /* built in: 1 rewrites and fuses nothing, on the CPU's plain kernels; default 0 */
  KILN_OPTION_GPU_ARCH = 8,        /* such as 90: compile for it with no GPU. The engine can be saved but not run */
  KILN_OPTION_IGNORE_ENGINE_CODE = 9,  /* 1 loads an engine file without trusting the compiled code in it */
  KILN_OPTION_OPTIMIZATION_LEVEL = 10, /* 0 times no GPU kernel while building, and 5 the most; default 3 */
  KILN_OPTION_STRONGLY_TYPED = 11,     /* built in: 1 rounds each node's results to their types in the model */
  KILN_OPTION_OBEY_RULES = 12,         /* 1 makes a layer rule that matches nothing an error, not a warning */
  KILN_OPTION_DLA = 13,                /* built in: a kiln_dla */
  KILN_OPTION_DLA_CORE = 14,           /* built in: 0, the default, or 1 */
  KILN_OPTION_GPU_FALLBACK = 15,       /* built in: 1 leaves to the GPU what DLA cannot run; default 0 */
  KILN_OPTION_DLA_STANDALONE = 16,     /* built in: 1 holds the model to the rules of a standalone loadable */
  KILN_OPTION_QUANTIZATION = 17,  /* built in: KILN_INT8 or KILN_FLOAT8_E4M3FN for matrix work; default 0, neither */
  KILN_OPTION_INVENT_SCALES = 18, /* built in: 1 makes up scales if there are none, which is good for timing only */
  KILN_OPTION_CUDNN = 19,         /* built in: 1 lets cuDNN's attention compete with ours while tuning; default 0 */
  KILN_OPTION_MEMORY_LIMIT_BYTES = 20 /* most host memory that building or loading allocates; default 0, no limit */
} kiln_option;

KILN_API kiln_status kiln_options_set(kiln_options *options, kiln_option option, int64_t value);

/* A file that remembers which GPU kernels were fastest. A build takes its choices from there, and adds the ones that it
 * makes; the file need not exist yet. NULL, the default, leaves only the cache in the user's own cache folder. */
KILN_API kiln_status kiln_options_set_timing_cache(kiln_options *options, const char *path);

/* A folder of earlier builds, which processes may share and which need not exist yet. A build whose model, weights,
 * options, release and kind of device match one of them takes its kernels, as loading does; any other is added. Trouble
 * with the folder is only a warning. NULL, the default, is none. */
KILN_API kiln_status kiln_options_set_engine_cache(kiln_options *options, const char *folder);

typedef enum {
  KILN_LAYER_PRECISION = 0,
  KILN_LAYER_OUTPUT_TYPES = 1,
  KILN_LAYER_ON_DLA = 2,
  KILN_LAYER_ON_GPU = 3
} kiln_layer_setting;

/* Fixes the precision of nodes, or the types of their outputs, to float32, float16, bfloat16, int8 or float8_e4m3fn.
 * It is built in. `pattern` is a node's name or an operator type, and may hold any number of '*'. A rule for a
 * normalization also covers one that is spelled out. Where rules overlap, an exact name wins and "*" loses; otherwise
 * the later wins. `count` is 1, or for output types the number of the node's outputs.
 *
 * ON_DLA and ON_GPU place the nodes of an engine for DLA, and take no types. */
KILN_API kiln_status kiln_options_add_layer_rule(kiln_options *options, kiln_layer_setting setting, const char *pattern,
                                                 int count, const kiln_dtype *dtypes);

typedef enum { KILN_BOUND_MIN = 0, KILN_BOUND_OPT = 1, KILN_BOUND_MAX = 2 } kiln_bound;

/* Sets one corner of an input's range in optimization profile number `profile`, counted from 0. `input` may hold one
 * '*'. For an integer input whose values decide shapes, `shape` holds those values. A corner that is not given follows
 * from the others. Without any profile, an engine accepts every valid shape. */
KILN_API kiln_status kiln_options_set_shape(kiln_options *options, int profile, const char *input, kiln_bound bound,
                                            int rank, const int64_t *shape);

/* Sets the range of every input axis that the model names `axis`, such as "batch". */
KILN_API kiln_status kiln_options_set_axis(kiln_options *options, int profile, const char *axis, int64_t min,
                                           int64_t opt, int64_t max);

/* Adds an input's shape to example number `example`, counted from 0. Examples become profiles by the strategy. */
KILN_API kiln_status kiln_options_set_example(kiln_options *options, int example, const char *input, int rank,
                                              const int64_t *shape);

typedef enum {
  KILN_STRATEGY_RANGE = 0,          /* one profile that spans the examples; the default */
  KILN_STRATEGY_OPTIMAL = 1,        /* one exact profile for each example */
  KILN_STRATEGY_RANGE_OPTIMAL = 2,  /* both */
  KILN_STRATEGY_IMPLICIT_BATCH = 3, /* one profile for each example, whose batch may go down to 1 */
  KILN_STRATEGY_OPEN = 4 /* no profile, so every valid shape is accepted; the one example is the default shape */
} kiln_strategy;

KILN_API kiln_status kiln_options_set_strategy(kiln_options *options, kiln_strategy strategy);

typedef enum { KILN_LOG_WARNING = 1, KILN_LOG_INFO = 2, KILN_LOG_VERBOSE = 3 } kiln_log_level;
typedef void (*kiln_log_callback)(void *user, kiln_log_level level, const char *message);

/* The engine keeps the callback, and may call it from any thread that uses the engine until it is destroyed. */
KILN_API void kiln_options_set_log(kiln_options *options, kiln_log_callback callback, void *user);

/* Called on the building or loading thread. Return nonzero to cancel. */
typedef int (*kiln_progress_callback)(void *user, const char *phase, int64_t done, int64_t total);

KILN_API void kiln_options_set_progress(kiln_options *options, kiln_progress_callback callback, void *user);

/* ---- Engines */

typedef struct kiln_engine kiln_engine;

/* Builds from an ONNX file. Its weights are mapped, so leave the files unchanged while the engine lives. */
KILN_API kiln_status kiln_engine_build(const char *path, const kiln_options *options, kiln_engine **out_engine);

/* Builds from a copy of a serialized ONNX model. External data is looked for in `folder`, which may be NULL. */
KILN_API kiln_status kiln_engine_build_from_memory(const void *model, size_t bytes, const char *folder,
                                                   const kiln_options *options, kiln_engine **out_engine);

/* Writes the file whole or not at all; a file already at `path` survives a failure. */
KILN_API kiln_status kiln_engine_save(const kiln_engine *engine, const char *path);

typedef enum {
  KILN_WEIGHTS_COMPACT = 0, /* as kiln_engine_save: a weight that is used only in 16 bits is stored rounded */
  KILN_WEIGHTS_EXACT = 1,   /* none is rounded, so that a refit of any few still equals a fresh build */
  KILN_WEIGHTS_STRIPPED = 2 /* only what may decide shapes; the engine can be loaded, and runs once it is refitted */
} kiln_saved_weights;

KILN_API kiln_status kiln_engine_save_with(const kiln_engine *engine, const char *path, kiln_saved_weights weights);

/* Loads an engine file, or builds the ONNX model that `path` turns out to hold. Compiled code in an engine file is as
 * trusted as a shared library: see KILN_OPTION_IGNORE_ENGINE_CODE. */
KILN_API kiln_status kiln_engine_load(const char *path, const kiln_options *options, kiln_engine **out_engine);

/* The same from a copy of the file's bytes. */
KILN_API kiln_status kiln_engine_load_from_memory(const void *file, size_t bytes, const kiln_options *options,
                                                  kiln_engine **out_engine);

/* Destroy the engine's contexts and buffers first. */
KILN_API void kiln_engine_destroy(kiln_engine *engine);

KILN_API kiln_target kiln_engine_target(const kiln_engine *engine);
/* Such as "NVIDIA H100 80GB HBM3". Like the other strings of an engine, it lives as long as the engine. */
KILN_API const char *kiln_engine_device_name(const kiln_engine *engine);

/* Inputs are those of the model that have no initializer, in its order. Names are NULL past the last index. */
KILN_API int kiln_engine_input_count(const kiln_engine *engine);
KILN_API int kiln_engine_output_count(const kiln_engine *engine);
KILN_API const char *kiln_engine_input_name(const kiln_engine *engine, int index);
KILN_API const char *kiln_engine_output_name(const kiln_engine *engine, int index);

/* The type and shape, with no data. A dynamic axis is -1, and so is a rank that only a run can tell. `memory` is HOST
 * for an input whose values decide shapes, and which must therefore be given in host memory. An output's type is 0
 * if the model does not declare it and only a run can tell. */
KILN_API kiln_status kiln_engine_input(const kiln_engine *engine, int index, kiln_tensor *out_type);
KILN_API kiln_status kiln_engine_output(const kiln_engine *engine, int index, kiln_tensor *out_type);

/* 0 for an engine that accepts every valid shape. */
KILN_API int kiln_engine_profile_count(const kiln_engine *engine);

/* An input at one corner of a profile. `data` is NULL, except that it holds the values of an input that decides
 * shapes. Profile 0 and KILN_BOUND_OPT also work without profiles, and give the default shape. */
KILN_API kiln_status kiln_engine_profile_input(const kiln_engine *engine, int profile, int index, kiln_bound bound,
                                               kiln_tensor *out_tensor);

/* The least size of the tables that an integer input indexes, such as a vocabulary; 0 if it indexes none. */
KILN_API int64_t kiln_engine_input_index_limit(const kiln_engine *engine, int index);

/* TRACE is the JSON that Perfetto opens. Only kiln_context_time_groups takes it. */
typedef enum { KILN_FORMAT_TEXT = 0, KILN_FORMAT_JSON = 1, KILN_FORMAT_TRACE = 2 } kiln_format;

/* Describes inputs, outputs, profiles, memory and every fused group. Release the text with kiln_free. */
KILN_API kiln_status kiln_engine_describe(const kiln_engine *engine, kiln_format format, char **out_text);

/* The accuracy guard. Measures the engine against float32 on the samples, and compiles it again with few and cheap
 * nodes widened, so that each output's relative L2 error is within `max_error`; or fails. If that is 0, it widens what
 * overflows or comes close. Saving the engine keeps the result.
 *
 * `samples` holds every input of the first sample, then of the next, in host memory. Of `options`, only the progress
 * callback is used. The engine must have no context, nor another thread at work. Release the report with kiln_free. */
KILN_API kiln_status kiln_engine_guard(kiln_engine *engine, const kiln_options *options, int sample_count,
                                       const kiln_tensor *samples, double max_error, kiln_format format,
                                       char **out_report);

/* Memory on the engine's device, for callers that have no CUDA runtime of their own. Copies are complete on return. */
KILN_API kiln_status kiln_buffer_create(const kiln_engine *engine, size_t bytes, void **out_address);
KILN_API void kiln_buffer_destroy(const kiln_engine *engine, void *address);
KILN_API kiln_status kiln_buffer_copy(const kiln_engine *engine, void *to, kiln_memory to_memory, const void *from,
                                      kiln_memory from_memory, size_t bytes);

/* Page-locked host memory, whose copies to and from a GPU are fastest and overlap other work. */
KILN_API kiln_status kiln_pinned_create(const kiln_engine *engine, size_t bytes, void **out_address);
KILN_API void kiln_pinned_destroy(const kiln_engine *engine, void *address);

/* ---- Weights and refitting */

/* The model's initializers and its larger Constant nodes. Names are NULL past the last index. */
KILN_API int kiln_engine_weight_count(const kiln_engine *engine);
KILN_API const char *kiln_engine_weight_name(const kiln_engine *engine, int index);
/* The type and shape, with no data. `out_missing`, which may be NULL, tells whether the engine was saved without it. */
KILN_API kiln_status kiln_engine_weight(const kiln_engine *engine, int index, kiln_tensor *out_type, int *out_missing);

/* Makes a new engine that has copies of these weights, and gives the results of a fresh build with them. It takes the
 * other weights, the settings, the log callback and the tuning from `engine`, which does not change: its contexts run
 * on with the old weights, also meanwhile. Either engine may be destroyed first. Of `options`, only the progress
 * callback is used. */
KILN_API kiln_status kiln_engine_refit(const kiln_engine *engine, int count, const char *const *names,
                                       const kiln_tensor *weights, const kiln_options *options,
                                       kiln_engine **out_engine);

/* The same with all the weights of another export of the network, which is mapped or copied as in a build. */
KILN_API kiln_status kiln_engine_refit_onnx(const kiln_engine *engine, const char *path, const kiln_options *options,
                                            kiln_engine **out_engine);
KILN_API kiln_status kiln_engine_refit_onnx_from_memory(const kiln_engine *engine, const void *model, size_t bytes,
                                                        const char *folder, const kiln_options *options,
                                                        kiln_engine **out_engine);

/* ---- Contexts: set the inputs, run, read the outputs. */

typedef struct kiln_context kiln_context;

KILN_API kiln_status kiln_context_create(const kiln_engine *engine, kiln_context **out_context);
/* Waits for runs on the context's own stream. Wait for those on yours first. */
KILN_API void kiln_context_destroy(kiln_context *context);

/* Runs on the caller's CUstream or cudaStream_t, in the device's primary context; NULL is CUDA's default stream. Until
 * this is called, a context uses a stream of its own. The CPU target ignores it. */
KILN_API kiln_status kiln_context_set_stream(kiln_context *context, void *stream);

/* Holds runs to one profile. With -1, the default, each run takes the profile that fits best. */
KILN_API kiln_status kiln_context_set_profile(kiln_context *context, int profile);

/* Copies the shape and keeps the address: the data is read by every later run, until that run is complete. Addresses
 * may change between runs at little cost. Device memory is read in place if it is aligned to 16 bytes. */
KILN_API kiln_status kiln_context_set_input(kiln_context *context, int index, const kiln_tensor *tensor);

/* Has later runs write an output to `data`, which must not overlap an input. With NULL, the default, the output goes
 * to a buffer that the context owns, in `memory` (at first, host memory). */
KILN_API kiln_status kiln_context_set_output(kiln_context *context, int index, void *data, size_t capacity_bytes,
                                             kiln_memory memory);

/* Checks the input shapes and prepares for them. Running does this when needed; call it to learn the output shapes or
 * the scratch size first, or before capturing. A run at a shape already bound allocates nothing. */
KILN_API kiln_status kiln_context_bind(kiln_context *context);

/* After binding: the output's type and shape, with -1 for an axis that depends on the data. After a run: the whole
 * shape, and the data too. Both are valid until the context next binds or runs. */
KILN_API kiln_status kiln_context_output(const kiln_context *context, int index, kiln_tensor *out_tensor);

/* The device memory that a run at the bound shape needs for intermediate results. */
KILN_API size_t kiln_context_scratch_bytes(const kiln_context *context);

/* Lends device memory, aligned to 256 bytes, for intermediate results. Nothing in it is kept between runs, so contexts
 * that never run at once can share it. NULL returns to memory that the context owns. */
KILN_API kiln_status kiln_context_set_scratch(kiln_context *context, void *address, size_t bytes);

/* Starts a run on the stream; kiln_context_wait completes it. On the CPU it is complete on return.
 *
 * The stream may be capturing a CUDA graph if the shape is bound, all inputs and outputs are in device memory, and the
 * model has no data-dependent size or control flow. Such a graph is valid until the context is destroyed or its lent
 * scratch memory is released. */
KILN_API kiln_status kiln_context_enqueue(kiln_context *context);

/* Waits for the stream, and reports what only a run can find, such as an index out of range. */
KILN_API kiln_status kiln_context_wait(kiln_context *context);

/* kiln_context_enqueue, then kiln_context_wait. */
KILN_API kiln_status kiln_context_run(kiln_context *context);

/* Runs `count` times back to back and gives the milliseconds of each run: on a GPU by the device's clock, including
 * the copies of any tensor in host memory. */
KILN_API kiln_status kiln_context_time(kiln_context *context, int count, double *out_milliseconds);

/* The moments of one run, in milliseconds from the start of the call that timed it. */
typedef struct {
  double enqueue_start, enqueue_end; /* by the host's clock */
  double start, compute_start, compute_end,
      end; /* by the device's; inputs are copied before computing, outputs after */
} kiln_run_moments;

/* As kiln_context_time, but tells the copies from the computing. That costs a GPU two more events for each run. */
KILN_API kiln_status kiln_context_time_phases(kiln_context *context, int count, kiln_run_moments *out_runs);

/* Times each fused group alone over `count` runs, and describes the result; with a count of 0, describes the last
 * result again. Release the text with kiln_free. */
KILN_API kiln_status kiln_context_time_groups(kiln_context *context, int count, kiln_format format, char **out_text);

/* Adds the distinct input shapes that this context has bound (the first 1,024) to `options` as examples. */
KILN_API kiln_status kiln_context_export_shapes(const kiln_context *context, kiln_options *options);

/* ---- IO formats. An input or output can have another type and layout than in the model. The engine then takes or
 * gives it packed: as a dense array whose shape spells the layout, padding included. That is the shape that engines and
 * contexts speak of, while options take the model's shapes. */

typedef enum { KILN_SIDE_INPUT = 0, KILN_SIDE_OUTPUT = 1 } kiln_io_side;

/* The names and numbers are TensorRT's. Beside each is the packed shape of [N, C, H, W] or [N, C, D, H, W], in which
 * C and W are rounded up as needed. Padding is ignored in an input, and is 0 in an output. */
typedef enum {
  KILN_IO_LINEAR = 0,     /* the model's own */
  KILN_IO_CHW2 = 1,       /* [N, C / 2, H, W, 2] */
  KILN_IO_HWC8 = 2,       /* [N, H, W, C], with C a multiple of 8 */
  KILN_IO_CHW4 = 3,       /* [N, C / 4, H, W, 4] */
  KILN_IO_CHW16 = 4,      /* [N, C / 16, H, W, 16] */
  KILN_IO_CHW32 = 5,      /* [N, C / 32, H, W, 32] */
  KILN_IO_DHWC8 = 6,      /* [N, D, H, W, C], with C a multiple of 8 */
  KILN_IO_CDHW32 = 7,     /* [N, C / 32, D, H, W, 32] */
  KILN_IO_HWC = 8,        /* [N, H, W, C] */
  KILN_IO_DLA_LINEAR = 9, /* [N, C, H, W], with rows a multiple of 64 bytes */
  KILN_IO_DLA_HWC4 = 10,  /* inputs: [N, H, W, 1 or 4], with rows a multiple of 64 bytes, or of 32 for Xavier */
  KILN_IO_HWC16 = 11,     /* [N, H, W, C], with C a multiple of 16 */
  KILN_IO_DHWC = 12       /* [N, D, H, W, C] */
} kiln_io_layout;

/* As trtexec spells it, such as "chw16"; NULL for a number that is no kiln_io_layout. */
KILN_API const char *kiln_io_layout_name(kiln_io_layout layout);

/* Built in. `name` may hold '*'. With NULL, one call sets all tensors of that side, or one call for each sets them in
 * order. A `dtype` of 0 keeps the model's. int8 and FP8 take their scale from the model's own quantizer on that tensor,
 * or else from the calibration. */
KILN_API kiln_status kiln_options_set_io_format(kiln_options *options, kiln_io_side side, const char *name,
                                                kiln_dtype dtype, kiln_io_layout layout);

/* Built in: an input whose format makes it uint8 reaches the model as byte * scale + offset. `count` is 1, or the
 * number of channels, up to 4. `input` may hold '*'. */
KILN_API kiln_status kiln_options_set_normalization(kiln_options *options, const char *input, int count,
                                                    const float *scale, const float *offset);

/* The layout; the value of one step of int8 or FP8, or else 0; and the type and shape in the model. Any may be NULL. */
KILN_API kiln_status kiln_engine_io_format(const kiln_engine *engine, kiln_io_side side, int index,
                                           kiln_io_layout *out_layout, float *out_scale, kiln_tensor *out_model_type);

/* From the model's type and shape to the engine's, in host memory. Elements that have the engine's type already, such
 * as pixels, are only rearranged. It sets the type, rank and shape of `to`, whose shape is stored in `out_shape`, with
 * room for KILN_MOST_AXES. It writes to `to->data` only if both tensors have data: so call it without to learn the
 * size. */
KILN_API kiln_status kiln_engine_pack(const kiln_engine *engine, kiln_io_side side, int index, const kiln_tensor *from,
                                      kiln_tensor *to, int64_t *out_shape);
/* The same, from the engine's type and shape to the model's. */
KILN_API kiln_status kiln_engine_unpack(const kiln_engine *engine, kiln_io_side side, int index,
                                        const kiln_tensor *from, kiln_tensor *to, int64_t *out_shape);

/* ---- Calibration. To quantize a model that has no QuantizeLinear nodes takes a scale for each activation. These
 * handles serve one thread at a time. */

/* A table from tensor names to scales. A scale is that of int8: the tensor's range over 127, for FP8 too. */
typedef struct kiln_calibration kiln_calibration;

KILN_API kiln_status kiln_calibration_create(kiln_calibration **out_calibration);
KILN_API void kiln_calibration_destroy(kiln_calibration *calibration);

/* Whatever adds an entry replaces one of the same name. */
KILN_API kiln_status kiln_calibration_set(kiln_calibration *calibration, const char *tensor, float scale);
/* The name of an entry, which lives as long as the calibration, or NULL past the last. `out_scale` may be NULL. */
KILN_API const char *kiln_calibration_entry(const kiln_calibration *calibration, int index, float *out_scale);

/* Adds the entries of a calibration cache in TensorRT's format: all of them, or none if it fails. */
KILN_API kiln_status kiln_calibration_read(kiln_calibration *calibration, const void *cache, size_t bytes);
/* The text of such a cache. Release it with kiln_free. */
KILN_API kiln_status kiln_calibration_write(const kiln_calibration *calibration, char **out_cache);

/* Copies the scales for a build with KILN_OPTION_QUANTIZATION, or with layer rules for 8 bits. NULL removes them. */
KILN_API kiln_status kiln_options_set_calibration(kiln_options *options, const kiln_calibration *calibration);

/* Measures activations in float32, in memory that does not grow with the number of samples. */
typedef struct kiln_calibrator kiln_calibrator;

/* The engine gives only its model, and must outlive the calibrator; one built with KILN_OPTION_REFERENCE costs least.
 * `options` give the target, device and threads, and NULL takes the engine's. Every activation is measured, unless they
 * ask for FP8: then only those that weights multiply. */
KILN_API kiln_status kiln_calibrator_create(const kiln_engine *engine, const kiln_options *options,
                                            kiln_calibrator **out_calibrator);
KILN_API void kiln_calibrator_destroy(kiln_calibrator *calibrator);

/* Runs one batch of any valid shape: a tensor for each input, as the model has it, in host or device memory. A failure
 * adds nothing. */
KILN_API kiln_status kiln_calibrator_add(kiln_calibrator *calibrator, const kiln_tensor *inputs);

typedef enum {
  KILN_CALIBRATE_ENTROPY = 0,   /* the range that loses the least information; for convolutional networks */
  KILN_CALIBRATE_MIN_MAX = 1,   /* the largest magnitude; for transformers and FP8 */
  KILN_CALIBRATE_PERCENTILE = 2 /* the range that holds `percentile` percent of the magnitudes, such as 99.99 */
} kiln_calibration_method;

/* Adds scales for the batches so far to `calibration`. A tensor that was always 0 gets none. */
KILN_API kiln_status kiln_calibrator_scales(const kiln_calibrator *calibrator, kiln_calibration_method method,
                                            double percentile, kiln_calibration *calibration);

/* Writes the model that the engine runs as an ONNX file, with the QuantizeLinear and DequantizeLinear nodes that it was
 * given, and an opset raised as far as they need. Weights of over 1 GiB go to `path` with ".data" after it. */
KILN_API kiln_status kiln_engine_export(const kiln_engine *engine, const char *path);

/* For an engine that was built for DLA: writes what NVIDIA's compiler needs into a folder, which it creates if need be.
 * That is the model without Q/DQ, a calibration cache, the layer precisions and the trtexec command. It is not a
 * loadable. `out_report` may be NULL; release it with kiln_free. */
KILN_API kiln_status kiln_engine_export_dla(const kiln_engine *engine, const char *folder, kiln_format format,
                                            char **out_report);

/* ---- Verifiers compare an engine with the fp32 reference, or with saved outputs. Each serves one thread at a time. */

typedef struct kiln_verifier kiln_verifier;

/* `tolerance` is the relative L2 error that an output may have; 0 takes the usual one for the engine's precision. The
 * engine must outlive the verifier. */
KILN_API kiln_status kiln_verifier_create(const kiln_engine *engine, double tolerance, kiln_verifier **out_verifier);
KILN_API void kiln_verifier_destroy(kiln_verifier *verifier);

/* Checks one sample, which the report calls `name`. The arrays hold a tensor in host memory for each input and output.
 * `saved_outputs` and `out_passed` may be NULL. Missing the tolerance is a result, and no failure of the call. */
KILN_API kiln_status kiln_verifier_check(kiln_verifier *verifier, const char *name, const kiln_tensor *inputs,
                                         const kiln_tensor *saved_outputs, int *out_passed);

/* Measures the error along the network on the worst sample so far. If that sample fails, also finds the node that makes
 * the error, and the flag that fixes it. This builds and runs the model some dozens of times. */
KILN_API kiln_status kiln_verifier_diagnose(kiln_verifier *verifier);

/* Writes a small part of the model that still fails, as model.onnx and input_K.pb, into a new or empty folder. It
 * writes nothing if the engine misses saved outputs but meets the reference. */
KILN_API kiln_status kiln_verifier_reduce(kiln_verifier *verifier, const char *folder);

/* Describes all that has been found. Release the text with kiln_free. */
KILN_API kiln_status kiln_verifier_describe(const kiln_verifier *verifier, kiln_format format, char **out_text);

#ifdef __cplusplus
}
#endif

#endif
