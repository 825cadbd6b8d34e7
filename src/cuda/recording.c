/* Calls as one CUDA graph. When the caller's addresses change, only the nodes that use them are patched. */
#include <string.h>

#include "cuda/cuda.h"
#include "plan/custom_call.h"

/* More than this would push what the running kernel needs out of L2. */
enum { MOST_PREFETCHED_BYTES = 8 << 20 };

/* One launch, or all the foreign work of a plugin's or a library's call, which is a child graph. */
typedef struct {
  const kiln_call *call;
  cuda_kernel_node launch;
  kiln_cuda_arguments *arguments;
  cuda_tensor_map *map;
  void *argument_list[2];
  void *handle;
  bool addressed, patched;
} node;

struct kiln_recording {
  KILN_LIST(node) nodes;
  KILN_LIST(int) slots; /* that any call uses */
  void **addresses;     /* of those, as the graph has them */
  const kiln_parents *parents;
  const node **last_of_call; /* while the graph is built */
  void *graph, *executable;
  bool current;
};

bool kiln_cuda_is_capturing(kiln_queue *base) {
  const kiln_cuda_queue *queue = (kiln_cuda_queue *)base;
  int status = 0;
  if (queue->stream != queue->own_stream) KILN_CUDA(cuStreamIsCapturing, queue->stream, &status);
  return status != 0;
}

static const kiln_cuda_kernel *kernel_of(const kiln_call *call) { return (const kiln_cuda_kernel *)call->kernel; }
static bool is_foreign(const node *n) { return kernel_of(n->call)->enqueue; }
static void **tensors_of(const node *n) { return (void **)(n->arguments + 1); }

static node node_create(kiln_arena *arena, const kiln_queue *queue, const kiln_call *call, int phase) {
  const kiln_cuda_kernel *kernel = kernel_of(call);
  const kiln_cuda_launch *launch = call->state;
  if (launch->blocks[phase] > INT32_MAX)
    kiln_raise(KILN_UNSUPPORTED,
               "a kernel needs %" PRId64 " blocks, which is more than a GPU can launch; use smaller shapes",
               launch->blocks[phase]);
  int tensor_count = kernel->base.group->accesses.count;
  node n = {call,
            {kernel->function,
             {(unsigned)launch->blocks[phase], 1, 1},
             {(unsigned)kernel->threads, 1, 1},
             (unsigned)kernel->shared_bytes}};
  n.arguments =
      kiln_allocate(arena, sizeof *n.arguments + (size_t)(tensor_count + kernel->sizes.count + 1) * sizeof(int64_t), 1);
  *n.arguments =
      (kiln_cuda_arguments){kernel->weights, .fault = queue->fault, .fault_code = call->fault_code, .phase = phase};
  int64_t *sizes = (int64_t *)(tensors_of(&n) + tensor_count);
  for (int i = 0; i < kernel->sizes.count; i++) sizes[i] = kiln_size_value(kernel->sizes.at[i], launch->sizes);
  n.map =
      KILN_NEW(arena, cuda_tensor_map, KILN_MAX(kernel->map_count, 2)); /* The arena aligns this much to 64 bytes. */
  n.argument_list[0] = n.arguments;
  n.argument_list[1] = n.map;
  return n;
}

/* A kernel with weights has the next one's fetched into L2. */
static void link_weights(kiln_recording *recording) {
  const kiln_cuda_kernel *next = NULL;
  for (node *n = recording->nodes.at + recording->nodes.count; n-- > recording->nodes.at;) {
    n->launch.arguments = n->argument_list;
    if (next) {
      n->arguments->next_weights = next->weights;
      n->arguments->next_weight_bytes = (uint32_t)KILN_MIN(next->weight_bytes, MOST_PREFETCHED_BYTES);
    }
    if (kernel_of(n->call)->weight_bytes) next = kernel_of(n->call);
  }
}

static void note_slot(kiln_arena *arena, kiln_recording *recording, int slot) {
  KILN_EACH(known, recording->slots)
    if (*known == slot) return;
  KILN_PUSH(arena, recording->slots, slot);
}

static void destroy_graph(void *resource) {
  const kiln_recording *recording = resource;
  if (recording->executable) kiln_driver.cuGraphExecDestroy(recording->executable);
  if (recording->graph) kiln_driver.cuGraphDestroy(recording->graph);
}

static bool has_dependent_launch(const kiln_queue *queue) { return kiln_gpu(queue->device)->arch >= 90; }

static const char *enqueue_foreign(const node *n, void *stream) {
  return kernel_of(n->call)->enqueue(n->call, tensors_of(n), n->arguments->workspace, stream);
}

static void check_foreign(const node *n, const char *message) {
  if (message && n->call->kernel->tactic == &kiln_cuda_custom) kiln_custom_raise(n->call, message);
  if (message) kiln_raise(KILN_DEVICE_ERROR, "%s", message);
}

/* The caller destroys it. The queue's own stream is free for this, since capturing leaves earlier work alone. The
 * relaxed mode lets foreign code load its modules, or make a library's handle, when it is first called. */
static void *capture_foreign(const kiln_queue *queue, const node *n) {
  void *stream = ((const kiln_cuda_queue *)queue)->own_stream, *graph = NULL;
  KILN_CUDA(cuStreamBeginCapture, stream, CUDA_CAPTURE_RELAXED);
  const char *message = enqueue_foreign(n, stream);
  if (kiln_driver.cuStreamEndCapture(stream, &graph) && !message)
    message = "its work cannot be captured in a CUDA graph; only put work on the stream, and never wait";
  if (message && graph) kiln_driver.cuGraphDestroy(graph);
  check_foreign(n, message);
  return graph;
}

static void add_node(kiln_recording *recording, const kiln_queue *queue, node *n) {
  if (is_foreign(n)) {
    void *child = capture_foreign(queue, n);
    cuda_result result = kiln_driver.cuGraphAddChildGraphNode(&n->handle, recording->graph, NULL, 0, child);
    kiln_driver.cuGraphDestroy(child);
    kiln_driver_check(result, "cuGraphAddChildGraphNode");
  } else {
    KILN_CUDA(cuGraphAddKernelNode, &n->handle, recording->graph, NULL, 0, &n->launch);
  }
  n->patched = true;
}

/* An edge that starts a node early must join two kernels, of which the second waits for the first by itself. */
static void add_edges(kiln_recording *recording, const kiln_queue *queue, const node *n, const int *parents,
                      int count) {
  bool early = has_dependent_launch(queue) && !is_foreign(n);
  for (int i = 0; i < count; i++) early &= !is_foreign(recording->last_of_call[parents[i]]);
  cuda_edge edge = {0};
  if (early) edge = (cuda_edge){.from_port = CUDA_PORT_PROGRAMMATIC, .type = CUDA_EDGE_PROGRAMMATIC};
  for (int i = 0; i < count; i++)
    KILN_CUDA(cuGraphAddDependencies, recording->graph, &recording->last_of_call[parents[i]]->handle, &n->handle, &edge,
              1);
}

static int call_number(const kiln_recording *recording, const node *n) {
  return (int)(n->call - recording->nodes.at[0].call);
}

static void build_graph(kiln_recording *recording, const kiln_queue *queue) {
  destroy_graph(recording); /* of an attempt that failed, or one that could not be patched */
  recording->graph = recording->executable = NULL;
  KILN_CUDA(cuGraphCreate, &recording->graph, 0);
  KILN_EACH(n, recording->nodes) {
    add_node(recording, queue, n);
    int number = call_number(recording, n);
    if (n != recording->nodes.at && (!recording->parents || n[-1].call == n->call))
      add_edges(recording, queue, n, &(int){call_number(recording, n - 1)}, 1);
    else if (recording->parents)
      add_edges(recording, queue, n, recording->parents[number].at, recording->parents[number].count);
    recording->last_of_call[number] = n;
  }
  KILN_CUDA(cuGraphInstantiateWithFlags, &recording->executable, recording->graph, 0);
}

kiln_recording *kiln_cuda_record(kiln_arena *arena, kiln_queue *queue, const kiln_call *calls, int count,
                                 const kiln_parents *parents) {
  kiln_recording *recording = KILN_NEW(arena, kiln_recording, 1);
  for (const kiln_call *call = calls; call < calls + count; call++) {
    for (int phase = 0; phase < KILN_MOST_PHASES; phase++)
      if (((const kiln_cuda_launch *)call->state)->blocks[phase])
        KILN_PUSH(arena, recording->nodes, node_create(arena, queue, call, phase));
    for (int i = 0; i < call->kernel->group->accesses.count; i++) note_slot(arena, recording, call->addresses[i].slot);
    note_slot(arena, recording, call->workspace.slot);
  }
  recording->addresses = KILN_NEW(arena, void *, recording->slots.count);
  link_weights(recording);
  kiln_arena_defer(arena, destroy_graph, recording);
  recording->parents = parents;
  recording->last_of_call = KILN_NEW(arena, const node *, count);
  return recording;
}

/* The caller's addresses are not known before the first run. */
static bool is_known(kiln_address address, void *const *slots) { return !address.slot || slots[address.slot]; }

static void set_addresses(node *n, void *const *slots) {
  const kiln_cuda_kernel *kernel = kernel_of(n->call);
  void *workspace = kiln_address_in(n->call->workspace, slots), **tensors = tensors_of(n);
  if (n->call->workspace_bytes && n->arguments->workspace != workspace) n->patched = false;
  n->arguments->workspace = workspace;
  for (int i = 0; i < kernel->base.group->accesses.count; i++) {
    void *address = kiln_address_in(n->call->addresses[i], slots);
    if (n->addressed && tensors[i] == address) continue;
    n->patched = false;
    if (i < kernel->map_count && is_known(n->call->addresses[i], slots))
      kernel->encode(kernel, i, ((const kiln_cuda_launch *)n->call->state)->sizes, address, n->map + i);
    tensors[i] = address;
  }
  n->addressed = true;
}

static void launch_directly(const kiln_cuda_queue *queue, kiln_recording *recording, void *const *slots) {
  recording->current = false;
  KILN_EACH(n, recording->nodes) {
    set_addresses(n, slots);
    if (is_foreign(n)) {
      check_foreign(n, enqueue_foreign(n, queue->stream));
      continue;
    }
    cuda_launch_attribute early = {CUDA_LAUNCH_PROGRAMMATIC, {1}};
    cuda_launch_config config = {{n->launch.grid[0], 1, 1},
                                 {n->launch.block[0], 1, 1},
                                 n->launch.shared_bytes,
                                 queue->stream,
                                 &early,
                                 n != recording->nodes.at && !is_foreign(n - 1) && has_dependent_launch(&queue->base)};
    KILN_CUDA(cuLaunchKernelEx, &config, n->launch.function, n->argument_list, NULL);
  }
}

/* Fails if the call has launched other work than last time. */
static bool patch_foreign(const kiln_queue *queue, const kiln_recording *recording, const node *n) {
  void *child = capture_foreign(queue, n);
  cuda_result result = kiln_driver.cuGraphExecChildGraphNodeSetParams(recording->executable, n->handle, child);
  kiln_driver.cuGraphDestroy(child);
  return !result;
}

static void patch(const kiln_queue *queue, kiln_recording *recording, void *const *slots) {
  for (int i = 0; i < recording->slots.count; i++) {
    recording->current &= recording->addresses[i] == slots[recording->slots.at[i]];
    recording->addresses[i] = slots[recording->slots.at[i]];
  }
  if (recording->current) return;
  KILN_EACH(n, recording->nodes) set_addresses(n, slots);
  if (!recording->executable) build_graph(recording, queue);
  KILN_EACH(n, recording->nodes) {
    if (n->patched) continue;
    if (!is_foreign(n)) KILN_CUDA(cuGraphExecKernelNodeSetParams, recording->executable, n->handle, &n->launch);
    else if (!patch_foreign(queue, recording, n)) build_graph(recording, queue);
    n->patched = true;
  }
  recording->current = true;
}

/* The graph is made with every address that is known, because a node that was ever patched stays slower to launch: by
 * 5% in all for BERT and ViT on an H200. */
void kiln_cuda_prime(kiln_queue *queue, kiln_recording *recording, void *const *slots) {
  if (recording->executable || recording->nodes.count < 2) return;
  KILN_EACH(n, recording->nodes)
    if (is_foreign(n)) return; /* It is only ever shown real addresses, so the first run makes the graph. */
  KILN_EACH(n, recording->nodes) set_addresses(n, slots);
  build_graph(recording, queue);
}

void kiln_cuda_replay(kiln_queue *base, kiln_recording *recording, void *const *slots) {
  const kiln_cuda_queue *queue = (kiln_cuda_queue *)base;
  if (recording->nodes.count < 2 || kiln_cuda_is_capturing(base)) {
    launch_directly(queue, recording, slots);
    return;
  }
  patch(base, recording, slots);
  KILN_CUDA(cuGraphLaunch, recording->executable, queue->stream);
}
