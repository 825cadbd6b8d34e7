/* Prints docs/operators.md from the registry. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ops/operator.h"

static const char introduction[] =
    "# Operators\n"
    "\n"
    "<!-- To update: make test-build && build/operator_manual > docs/operators.md -->\n"
    "\n"
    "TensorKiln runs opsets %d to %d of `ai.onnx`, the functions that a model defines itself, and the operators of\n"
    "other domains below. Each is lowered to the same few primitives, so it works on every target and for every\n"
    "numeric type that ONNX allows it, from float64 down to 2 bits. A tensor may have up to %d axes.\n"
    "\n"
    "Strings, image decoding, training and `ai.onnx.ml` are not supported. A model that uses them is refused with a\n"
    "list of all its unsupported operators.\n"
    "\n"
    "## Conformance\n"
    "\n"
    "On the CPU, 1,706 of the 1,765 node tests of onnx 1.22 pass through `onnx.backend.test` at its own tolerances\n"
    "(`pytest tests/test_onnx_nodes.py`). That file names the others, and checks what happens in each.\n"
    "\n"
    "| Tests | Why they do not pass |\n"
    "|---|---|\n"
    "| 50 | Refused: strings (22), training (11), image decoding (9), `ai.onnx.ml` (8). |\n"
    "| 6 | Bernoulli: they expect the very numbers that NumPy drew. |\n"
    "| 2 | Inverse DFT: they expect the rounding error of NumPy's float32 transform. Ours matches its float64 one. |\n"
    "| 1 | The runner cannot compare a sequence that holds a scalar. The result is the expected one. |\n"
    "\n"
    "## Device and host\n"
    "\n"
    "| Runs on | Meaning |\n"
    "|---|---|\n"
    "| device | Kernels on the engine's target do all the work. On a GPU they are part of one CUDA graph. |\n"
    "| device and host | Kernels still do the arithmetic, but the host may have to wait for a count or a condition "
    "before it launches the rest. A run that waits cannot be captured in the caller's CUDA graph. |\n"
    "\n"
    "Some operands decide a shape. What they cost depends on where their values come from:\n"
    "\n"
    "| The operand comes from | A size: Reshape's `shape`, Slice's `ends`, TopK's `K` | An axis or a rank: `axes` |\n"
    "|---|---|---|\n"
    "| constants | free | free |\n"
    "| the shapes of inputs | free | compiled once for each shape |\n"
    "| the values of a model input | that input must be in host memory | compiled once for each value |\n"
    "| other data | the host waits for it | compiled once for each value of the inputs behind it |\n"
    "\n"
    "`kiln inspect` lists every step of an engine that involves the host. An index out of range, as in Gather or\n"
    "ScatterND, fails the run.\n";

static const char *domain_of(const kiln_operator *entry) { return entry->domain ? entry->domain : ""; }

/* ai.onnx comes first, and the nodes of any domain last. */
static int by_domain_and_name(const void *left, const void *right) {
  const kiln_operator *a = left, *b = right;
  int order = (*domain_of(a) == '*') - (*domain_of(b) == '*');
  if (order == 0) order = strcmp(domain_of(a), domain_of(b));
  return order ? order : strcmp(a->name, b->name);
}

static void print_heading(const char *domain) {
  if (strcmp(domain, "*") == 0) domain = "Plugin nodes, in any domain";
  printf("\n## %s\n\n| Operator | Runs on | Notes |\n|---|---|---|\n", *domain ? domain : "ai.onnx");
}

int main(void) {
  int count = 0;
  while (kiln_operator_at(count)) count++;
  kiln_operator *entries = count ? calloc((size_t)count, sizeof *entries) : NULL;
  if (!entries) return EXIT_FAILURE;
  for (int i = 0; i < count; i++) entries[i] = *kiln_operator_at(i);
  qsort(entries, (size_t)count, sizeof *entries, by_domain_and_name);

  printf(introduction, KILN_OLDEST_OPSET, KILN_NEWEST_OPSET, KILN_MAX_RANK);
  for (const kiln_operator *entry = entries; entry < entries + count; entry++) {
    if (entry == entries || strcmp(domain_of(entry), domain_of(entry - 1)) != 0) print_heading(domain_of(entry));
    printf("| %s | %s | %s |\n", entry->name, entry->waits ? "device and host" : "device",
           entry->limits ? entry->limits : "");
  }
  free(entries);
  return EXIT_SUCCESS;
}
