/* The ONNX Runtime plugin execution provider. It links nothing of ONNX Runtime's, which hands it a table of functions.
 */
#pragma once

#include <onnxruntime_c_api.h>
#include <setjmp.h>
#include <stdbool.h>

#include "kiln_network.h"

#define PROVIDER_NAME "KilnExecutionProvider"

enum { API_VERSION = 24 }; /* The first that tells a scalar from a tensor of unknown rank. */

extern const OrtApi *ort;

/* ---- job.c. A job is one call from ONNX Runtime: a failure jumps to its end, which releases all that it holds. */

typedef struct {
  jmp_buf end;
  OrtStatus *status;
  struct resource *resources;
} job;

OrtStatus *job_run(void (*work)(job *j, void *user), void *user);
__attribute__((format(printf, 3, 4))) _Noreturn void job_fail(job *j, OrtErrorCode code, const char *format, ...);
void job_check(job *j, OrtStatus *status);
void job_check_kiln(job *j, kiln_status status);
void job_defer(job *j, void (*release)(void *pointer), void *pointer);
/* Zeroed, and never NULL. */
void *job_allocate(job *j, size_t count, size_t size);

#define ORT(j, function, ...) job_check(j, ort->function(__VA_ARGS__))
#define NEW(j, type, count) ((type *)job_allocate(j, count, sizeof(type)))

/* ---- The provider of one session */

typedef struct {
  OrtEp base;
  const OrtLogger *logger;
  OrtKeyValuePairs *settings; /* the session's, of which ours have a prefix */
  /* ONNX Runtime only logs a failure to claim nodes, and runs them itself. So a wrong profile waits here for Compile.
   */
  OrtStatus *mistake;
} provider;

__attribute__((format(printf, 3, 4))) void provider_log(const provider *p, OrtLoggingLevel level, const char *format,
                                                        ...);

/* ---- graph.c */

typedef struct {
  size_t count;
  const OrtValueInfo **at; /* NULL for one that is left out */
} values;

typedef enum { NODE_INPUTS, NODE_OUTPUTS, NODE_IMPLICIT_INPUTS } node_side;

typedef struct {
  size_t count;
  const OrtNode **at;
} nodes;

nodes graph_nodes(job *j, const OrtGraph *graph);
values graph_inputs(job *j, const OrtGraph *graph);
values node_values(job *j, const OrtNode *node, node_side side);
const char *value_name(job *j, const OrtValueInfo *value);
/* Fails unless it is a tensor of a type that engines have. The rank is -1 if it is not known. */
kiln_tensor value_type(job *j, const OrtValueInfo *value, const char ***out_axis_names);
kiln_tensor tensor_of(job *j, const OrtValue *value);
size_t element_count(const kiln_tensor *tensor);

/* Networks last as long as the job. This one holds a node alone, to learn whether it is supported. */
kiln_network *network_of_node(job *j, const OrtGraph *graph, const OrtNode *node);
/* This one has the inputs and outputs of the node that stands for the graph, in their order. */
kiln_network *network_of_region(job *j, const OrtGraph *graph, const OrtNode *fused);

/* ---- settings.c */

/* Fails on a wrong name or value. With the model's graph, also on a profile of something that the model lacks. */
void settings_check(job *j, const provider *p, const OrtGraph *model);
/* For building the network, whose profile is the part of the session's that speaks of its inputs. */
kiln_options *settings_for(job *j, const provider *p, kiln_network *network);
int settings_min_size(job *j, const provider *p);
bool settings_deny(job *j, const provider *p, const char *node_name, const char *op_type);

/* ---- capability.c and region.c */

OrtStatus *provider_claim(OrtEp *ep, const OrtGraph *graph, OrtEpGraphSupportInfo *claims);
OrtStatus *provider_compile(OrtEp *ep, const OrtGraph **graphs, const OrtNode **fused, size_t count,
                            OrtNodeComputeInfo **out_regions, OrtNode **out_context_nodes);
void provider_release_regions(OrtEp *ep, OrtNodeComputeInfo **regions, size_t count);
