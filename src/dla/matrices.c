/* DLA reshapes only from four axes to four, which rules out the Flatten before a classifier. So each matrix that comes
 * from an image stays one: products become convolutions, and what follows them works on images of one pixel. Each step
 * still gives its matrix by a Reshape, which is dropped if nothing reads it. */
#include "dla/draft.h"
#include "dla/limits.h"

/* The image that a matrix is the flattening of. */
typedef struct {
  const char *name;
  int64_t height, width;
} image;

static const image *image_behind(const kiln_draft_pass *p, const char *matrix) {
  return kiln_table_find(&p->memory, matrix, strlen(matrix));
}

static const image *pixel_behind(const kiln_draft_pass *p, const char *matrix) {
  const image *found = image_behind(p, matrix);
  return found && found->height * found->width == 1 ? found : NULL;
}

static void remember(kiln_draft_pass *p, image found) {
  const char *matrix = p->node->outputs.at[0];
  *kiln_table_slot(&p->memory, matrix, strlen(matrix)) = kiln_duplicate(p->memory.arena, &found, sizeof found);
}

/* `layer` takes the node's name and scale. */
static bool finish(kiln_draft_pass *p, kiln_node *layer) {
  const char *name = layer->outputs.at[0] = kiln_compose_name(&p->c, p->node->outputs.at[0], "image");
  kiln_draft_pass_scale(p, name);
  remember(p, (image){name, 1, 1});
  kiln_draft_reshape(p, name);
  return true;
}

static bool lift_product(kiln_draft_pass *p, const kiln_port *y) {
  const kiln_node *node = p->node;
  const image *x = image_behind(p, node->inputs.at[0]);
  kiln_float_list given = kiln_draft_numbers(p->d, node->inputs.at[1]),
                  bias = kiln_draft_numbers(p->d, kiln_operand(node, 2));
  if (!x || !given.count || kiln_node_int(node, "transA", 0) || kiln_draft_is_activation(p->d, kiln_operand(node, 2)))
    return false;
  const kiln_port *added = bias.count ? kiln_draft_port(p->d, node->inputs.at[2]) : NULL;
  if ((added && added->rank == 2 && added->dims[0] > 1) || KILN_MAX(x->height, x->width) > KILN_DLA_KERNEL)
    return false;
  int64_t outputs = y->dims[1], depth = given.count / outputs;
  double *weights = KILN_NEW(p->d->index, double, given.count), *shifts = KILN_NEW(p->d->index, double, outputs);
  double alpha = kiln_node_float(node, "alpha", 1), beta = kiln_node_float(node, "beta", 1);
  bool transposed = kiln_node_int(node, "transB", 0);
  for (int64_t m = 0; m < outputs; m++) {
    for (int64_t k = 0; k < depth; k++)
      weights[m * depth + k] = alpha * given.at[transposed ? m * depth + k : k * outputs + m];
    shifts[m] = bias.count ? beta * bias.at[m % bias.count] : 0;
  }
  const int64_t dims[] = {outputs, depth / (x->height * x->width), x->height, x->width};
  const char *kernel = kiln_draft_weight(p, 0, 4, dims, weights);
  kiln_node *conv = KILN_ADD(p, "Conv", NULL, x->name, kernel, kiln_draft_weight(p, 0, 1, dims, shifts));
  kiln_compose_ints(&p->c, conv, "kernel_shape", 2, dims + 2);
  return kiln_draft_note(p, node, "becomes a convolution") && finish(p, conv);
}

static bool lift_map(kiln_draft_pass *p) {
  const kiln_node *node = p->node;
  bool broadcasts = kiln_node_among(node, "Add Sub Mul Div Max Min PRelu");
  for (int i = 0; i < (broadcasts ? node->inputs.count : 1); i++) {
    const kiln_port *x = kiln_draft_port(p->d, node->inputs.at[i]);
    bool is_row = kiln_draft_constant(p->d, x->name) && (x->rank < 2 || x->dims[0] == 1);
    if (!is_row && !pixel_behind(p, x->name)) return false;
  }
  if (kiln_node_is(node, "Softmax") && kiln_axis(kiln_node_int(node, "axis", 1), 2) != 1) return false;
  kiln_node *copy = kiln_compose_copy(&p->c, node);
  for (int i = 0; i < (broadcasts ? node->inputs.count : 1); i++) {
    const image *x = pixel_behind(p, node->inputs.at[i]);
    kiln_float_list row = kiln_draft_numbers(p->d, node->inputs.at[i]);
    copy->inputs.at[i] = x ? x->name : kiln_draft_weight(p, 0, 4, (int64_t[]){1, row.count, 1, 1}, row.at);
  }
  if (kiln_node_is(node, "Softmax")) {
    kiln_draft_set_string(p, copy, "axis", NULL);
    kiln_compose_int(&p->c, copy, "axis", 1);
  }
  return finish(p, copy);
}

static bool keeps_batch(const kiln_port *x, const kiln_port *y) {
  return x->rank && y->rank && x->dims[0] == y->dims[0];
}

bool kiln_dla_lift_matrices(kiln_draft_pass *p) {
  const kiln_node *node = p->node;
  if (node->outputs.count != 1 || !*node->outputs.at[0] || !*kiln_operand(node, 0)) return false;
  const kiln_port *x = kiln_draft_port(p->d, node->inputs.at[0]), *y = kiln_draft_port(p->d, node->outputs.at[0]);
  if (!kiln_is_float(y->dtype) || y->rank < 2 || y->dims[0] < 1 || y->dims[1] < 1) return false;
  if (kiln_node_among(node, "Flatten Reshape Squeeze Unsqueeze") && keeps_batch(x, y)) {
    const image *pixel = pixel_behind(p, x->name);
    if (pixel && y->rank == 4 && y->dims[1] == x->dims[1]) return KILN_ADD(p, "Identity", NULL, pixel->name);
    if (x->rank == 4 && y->rank == 2) remember(p, (image){x->name, x->dims[2], x->dims[3]});
    return false;
  }
  if (y->rank != 2) return false;
  if (kiln_node_among(node, "Gemm MatMul")) return lift_product(p, y);
  return kiln_node_among(node, "Relu LeakyRelu PRelu Sigmoid Tanh HardSigmoid HardSwish Clip Abs Neg Softmax "
                               "BatchNormalization Add Sub Mul Div Max Min") &&
         lift_map(p);
}

bool kiln_dla_is_last_reshape(const kiln_draft *d, const kiln_node *node) {
  if (!kiln_node_is(node, "Reshape")) return false;
  const kiln_port *x = kiln_draft_port(d, node->inputs.at[0]), *y = kiln_draft_port(d, node->outputs.at[0]);
  return x->rank == 4 && y->rank == 2 && keeps_batch(x, y) && x->dims[1] == y->dims[1] &&
         !kiln_draft_readers(d, y->name).count;
}
