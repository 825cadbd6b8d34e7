/* Custom operators for TensorKiln. A plugin is a shared library that defines kiln_plugin_entry. It links nothing of
 * TensorKiln's: all that it may call comes to it as function pointers. docs/plugins.md is the guide.
 *
 * Errors    A plugin's function returns NULL, or a message that says what is wrong and what to do. The message is
 * copied at once, and gets the node's name in front. No exception or longjmp may leave such a function. Threads   Any
 * of them may be called from several threads at once. Versions  A release loads plugins of its own KILN_PLUGIN_ABI and
 * of every earlier one. */
#ifndef KILN_PLUGIN_H
#define KILN_PLUGIN_H

#include "kiln.h"

#ifdef __cplusplus
extern "C" {
#endif

#define KILN_PLUGIN_ABI 1
#define KILN_PLUGIN_MAX_RANK 12
#define KILN_PLUGIN_MAX_TENSORS 32 /* inputs of one operator, and as many outputs */

/* ---- Building: a node's attributes and types */

/* An integer that may depend on the shapes of the model's inputs. Zeroed, it is 0. */
typedef struct {
  int64_t opaque[2];
} kiln_plugin_size;

/* DIVIDE rounds down, and gives 0 for a divisor of 0. */
typedef enum {
  KILN_PLUGIN_ADD = 0,
  KILN_PLUGIN_SUBTRACT = 1,
  KILN_PLUGIN_MULTIPLY = 2,
  KILN_PLUGIN_DIVIDE = 3,
  KILN_PLUGIN_MIN = 4,
  KILN_PLUGIN_MAX = 5
} kiln_plugin_arithmetic;

typedef enum { KILN_PLUGIN_EQUAL = 0, KILN_PLUGIN_AT_LEAST = 1 } kiln_plugin_relation;

typedef struct {
  kiln_dtype dtype; /* 0 for an optional input that is left out */
  int rank;
  kiln_plugin_size shape[KILN_PLUGIN_MAX_RANK];
} kiln_plugin_type;

/* Only the members of its kind are set. A single number or string is a list of one. */
typedef struct {
  int int_count, float_count, string_count;
  const int64_t *ints;
  const float *floats;
  const char *const *strings;
  kiln_tensor tensor; /* in host memory */
} kiln_plugin_attribute;

typedef struct kiln_plugin_node kiln_plugin_node;

struct kiln_plugin_node {
  int opset; /* the version that the model imports of the node's domain, or 0 */
  int input_count, output_count;
  const kiln_plugin_type *inputs;

  /* For the rule to fill in. All start zeroed. */
  kiln_plugin_type *outputs;
  void *state; /* `state_bytes` that every run of this node gets, such as its parsed attributes */
  kiln_plugin_size workspace_bytes;
  /* Optional: CUDA C++ with an extern "C" kernel of this name, for `launch`. Both are copied. It is compiled with the
   * engine's other kernels, and its code is kept in the engine file. It can include no header. */
  const char *cuda_source, *cuda_kernel;

  /* If one of these fails, the build fails with its reason once the rule has returned. */

  /* All zero if the node lacks it. What it points to lives as long as `state`. */
  kiln_plugin_attribute (*attribute)(kiln_plugin_node *node, const char *name);
  kiln_plugin_size (*constant)(int64_t number);
  /* Whether the size is the same for all shapes, and then which. */
  int (*is_constant)(kiln_plugin_size size, int64_t *out_number);
  kiln_plugin_size (*compute)(kiln_plugin_node *node, kiln_plugin_size a, kiln_plugin_arithmetic how,
                              kiln_plugin_size b);
  /* An element of a small integer input that decides a shape. If that is a model's input, it becomes a shape input. */
  kiln_plugin_size (*element)(kiln_plugin_node *node, int input, int index);
  /* Refuses every profile and every run that breaks this, with "<what>, but they are <a> and <b>". */
  void (*require)(kiln_plugin_node *node, kiln_plugin_size a, kiln_plugin_relation relation, kiln_plugin_size b,
                  const char *what);
};

/* ---- Running */

typedef struct kiln_plugin_call kiln_plugin_call;

/* Tensors are dense, row-major and aligned to their elements; on a GPU to 16 bytes. No output overlaps another tensor,
 * and every element of each must be written. Some tensors may be empty, but never all the outputs. */
struct kiln_plugin_call {
  const void *state;
  int input_count, output_count;
  const kiln_tensor *inputs, *outputs;
  void *workspace; /* aligned to 256 bytes; nothing in it is kept between runs */

  /* CPU only. Runs task(user, i) for each i below `count` on the engine's threads, and waits for them. */
  void (*parallel)(const kiln_plugin_call *call, int64_t count, void (*task)(void *user, int64_t index), void *user);

  /* CUDA only. A CUstream or cudaStream_t of the device's primary context, which is current. */
  void *stream;
  /* CUDA only. Launches the node's `cuda_kernel` on that stream, with a pointer to each of its arguments, as
   * cuLaunchKernel does. It does nothing for an empty grid, and returns NULL or a message. */
  const char *(*launch)(const kiln_plugin_call *call, const unsigned grid[3], const unsigned block[3],
                        void **arguments);
};

/* ---- The plugin */

typedef struct {
  const char *domain; /* NULL matches a node of this name in any domain */
  const char *name;
  int min_inputs, max_inputs; /* The first `min_inputs` are never left out. */
  int output_count;           /* or 0 for as many as the node names */
  size_t state_bytes;

  /* The shape rule. It may be called several times for a node, at every build, load and refit. */
  const char *(*infer)(kiln_plugin_node *node);
  /* Either may be NULL. `run_cuda` puts work on the stream and returns. The stream is usually capturing a CUDA graph,
   * which is replayed until an address changes; so it must not wait, allocate on the stream or read results. */
  const char *(*run_cpu)(const kiln_plugin_call *call);
  const char *(*run_cuda)(const kiln_plugin_call *call);
} kiln_plugin_operator;

typedef struct {
  int abi; /* KILN_PLUGIN_ABI */
  int operator_count;
  const kiln_plugin_operator *operators;
} kiln_plugin;

/* The one function that a plugin defines. Its result must stay valid. */
KILN_API const kiln_plugin *kiln_plugin_entry(void);

/* ---- For programs. Operators serve every engine that the process builds or loads from then on, and stay until it
 * ends. Adding the same plugin again does nothing. An operator that is already known is refused, with all its plugin.
 */

/* Loads a shared library, which runs its code. Nothing else ever does: an engine file names no library. */
KILN_API kiln_status kiln_plugin_load(const char *path);
/* For operators that are linked into the program. `plugin` must stay valid. */
KILN_API kiln_status kiln_plugin_register(const kiln_plugin *plugin);

#ifdef __cplusplus
}
#endif

#endif
