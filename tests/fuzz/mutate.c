/* Changing bytes at random mostly breaks a length, and so tests only the wire reader. Here a field is taken for a
 * message if it parses as one, and a few changes know enough of ONNX to leave a model valid. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "fuzz.h"
#include "onnx/schema.h"
#include "onnx/wire.h"
#include "ops/operator.h"

enum { DEEPEST = 24, ROOM_TO_GROW = 32, MOST_FITTED_ELEMENTS = 512 };

typedef struct item item;
typedef KILN_LIST(item *) items;

/* A field of a message. */
struct item {
  int number;
  kiln_wire_type type;
  uint64_t bits;
  kiln_bytes bytes;
  bool is_message;
  items children;
  item *parent;
};

typedef struct {
  kiln_arena *arena;
  unsigned seed;
  items all;
} mutator;

static int pick(mutator *m, int count) { return rand_r(&m->seed) % count; }

static bool is_message(kiln_bytes bytes) {
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) {
    kiln_status_destroy(kiln_caught());
    return false;
  }
  kiln_message message = kiln_message_of(bytes);
  for (kiln_field field; kiln_message_next(&message, &field);) continue;
  kiln_trap_end(&trap);
  return bytes.size;
}

static bool is_text(kiln_bytes bytes) {
  for (size_t i = 0; i < bytes.size; i++)
    if (((const char *)bytes.data)[i] < ' ') return false;
  return true;
}

static void parse(mutator *m, item *into, int depth) {
  into->is_message = depth < DEEPEST && !is_text(into->bytes) && is_message(into->bytes);
  kiln_message message = kiln_message_of(into->bytes);
  for (kiln_field field; into->is_message && kiln_message_next(&message, &field);) {
    item *child = KILN_NEW(m->arena, item, 1);
    *child = (item){field.number, field.type, field.bits, .parent = into};
    KILN_PUSH(m->arena, into->children, child);
    KILN_PUSH(m->arena, m->all, child);
    if (field.type != KILN_WIRE_BYTES) continue;
    child->bytes = kiln_field_bytes(&field);
    parse(m, child, depth + 1);
  }
}

static void encode(kiln_encoder *out, const item *message) {
  KILN_EACH(each, message->children) {
    const item *child = *each;
    if (child->is_message) {
      size_t start = kiln_encode_begin(out, child->number);
      encode(out, child);
      kiln_encode_end(out, start);
    } else if (child->type == KILN_WIRE_BYTES) {
      kiln_encode_bytes(out, child->number, child->bytes);
    } else if (child->type == KILN_WIRE_FIXED32) {
      float value;
      memcpy(&value, &child->bits, sizeof value);
      kiln_encode_float(out, child->number, value);
    } else {
      kiln_encode_integer(out, child->number, (int64_t)child->bits);
    }
  }
}

static uint64_t other_integer(mutator *m, uint64_t old) {
  static const int powers[] = {7, 8, 15, 16, 24, 30, 31, 32, 40, 62, 63};
  uint64_t edge = (UINT64_C(1) << powers[pick(m, KILN_COUNT(powers))]) - (uint64_t)pick(m, 2);
  switch (pick(m, 8)) {
  case 0: return edge;
  case 1: return pick(m, 2) ? edge : -edge;
  case 2: return old + 1;
  case 3: return old - 1;
  case 4: return (uint64_t)pick(m, 30);
  case 5: return (uint64_t)-pick(m, 5);
  default: return (uint64_t)pick(m, 4);
  }
}

static uint32_t other_float(mutator *m) {
  static const float values[] = {0, -0.F, .5F, 1, -1, 2, 3, 1e-9F, 1e-42F, 1e9F, 1e19F, -1e19F, 3e38F, INFINITY, NAN};
  uint32_t bits;
  memcpy(&bits, &values[pick(m, KILN_COUNT(values))], sizeof bits);
  return bits;
}

/* Another field that stands in the same kind of place, or `field` itself. */
static item *counterpart(mutator *m, item *field) {
  for (int tries = 0; tries < 64; tries++) {
    item *other = m->all.at[pick(m, m->all.count)];
    if (other != field && other->number == field->number && other->parent->number == field->parent->number)
      return other;
  }
  return field;
}

static const kiln_operator *other_operator(mutator *m) {
  static int count = 1;
  while (kiln_operator_at(count)) count++;
  return kiln_operator_at(pick(m, count));
}

static void change_bytes(mutator *m, item *field) {
  size_t size = field->bytes.size;
  uint8_t *data = KILN_NEW(m->arena, uint8_t, size + ROOM_TO_GROW);
  if (size) memcpy(data, field->bytes.data, size);
  bool numbers = size >= 4 && size % 4 == 0 && !is_text(field->bytes) && pick(m, 4);
  if (field->number == NODE_OP_TYPE && field->parent->number == GRAPH_NODE && pick(m, 8)) {
    const char *name = other_operator(m)->name;
    size = KILN_MIN(strlen(name), size + ROOM_TO_GROW);
    memcpy(data, name, size);
  } else if (numbers && size % 8 == 0 && pick(m, 3)) {
    uint64_t value;
    uint8_t *at = data + 8 * (size_t)pick(m, (int)(size / 8));
    memcpy(&value, at, sizeof value);
    memcpy(at, &(uint64_t){other_integer(m, value)}, sizeof value);
  } else if (numbers) {
    uint32_t value = pick(m, 3) ? other_float(m) : (uint32_t)other_integer(m, 0);
    memcpy(data + 4 * (size_t)pick(m, (int)(size / 4)), &value, sizeof value);
  } else {
    size = pick(m, 8) ? LLVMFuzzerMutate(data, size, size + ROOM_TO_GROW) : 0;
  }
  field->bytes = (kiln_bytes){data, size};
  field->is_message = false;
}

static void take_out(item *field) {
  items *siblings = &field->parent->children;
  int kept = 0;
  KILN_EACH(sibling, *siblings)
    if (*sibling != field) siblings->at[kept++] = *sibling;
  siblings->count = kept;
}

/* As it was parsed, so that it cannot come to hold itself. */
static item *copy_of(mutator *m, const item *field) {
  return kiln_duplicate(m->arena, &(item){field->number, field->type, field->bits, field->bytes}, sizeof *field);
}

/* ---- Changes that keep a model whole */

static bool is_field(const item *field, int parent, int number, kiln_wire_type type) {
  return field->parent && field->parent->number == parent && field->number == number && field->type == type;
}

static bool is_axis(const item *field) {
  return is_field(field, SHAPE_DIM, DIM_VALUE, KILN_WIRE_VARINT) && field->parent->parent &&
         field->parent->parent->number == TYPE_SHAPE;
}

static bool is_length(const item *field) {
  return is_axis(field) || is_field(field, GRAPH_INITIALIZER, TENSOR_DIMS, KILN_WIRE_VARINT);
}

static bool is_type(const item *field) {
  return (is_field(field, TYPE_TENSOR, TYPE_ELEMENT, KILN_WIRE_VARINT) && !is_axis(field)) ||
         is_field(field, GRAPH_INITIALIZER, TENSOR_DTYPE, KILN_WIRE_VARINT);
}

/* Repeats or cuts a small tensor's data to what its type and shape ask for. */
static void fit_data(mutator *m, const item *tensor) {
  double count = 1;
  kiln_dtype dtype = KILN_FLOAT32;
  item *data = NULL;
  KILN_EACH(each, tensor->children) {
    if (is_length(*each)) count *= (double)(*each)->bits;
    else if (is_type(*each)) dtype = (kiln_dtype)((*each)->bits & UINT8_MAX);
    else if (is_field(*each, GRAPH_INITIALIZER, TENSOR_RAW_DATA, KILN_WIRE_BYTES)) data = *each;
  }
  if (!data || !(count <= MOST_FITTED_ELEMENTS) || !kiln_dtype_name(dtype)) return;
  size_t size = kiln_onnx_data_bytes(dtype, (int64_t)count);
  uint8_t *bytes = KILN_NEW(m->arena, uint8_t, size);
  for (size_t i = 0; data->bytes.size && i < size; i++)
    bytes[i] = ((const uint8_t *)data->bytes.data)[i % data->bytes.size];
  data->bytes = (kiln_bytes){bytes, size};
  data->is_message = false;
}

/* Changes a length or a type in other places that have it too, so that operands still agree. An axis may go dynamic. */
static void change_alike(mutator *m, const item *field) {
  bool (*alike)(const item *) = is_type(field) ? is_type : is_length;
  bool dynamic = is_axis(field) && pick(m, 3) == 0, everywhere = pick(m, 3);
  uint64_t old = field->bits, new = is_type(field) ? 1 + (uint64_t)pick(m, 26) : other_integer(m, old);
  const char *name = &"abc"[pick(m, 4)];
  KILN_EACH(each, m->all) {
    item *other = *each;
    if (!alike(other) || other->bits != old || (other != field && !everywhere && pick(m, 2))) continue;
    if (!dynamic) other->bits = new;
    else if (is_axis(other))
      *other = (item){DIM_NAME, KILN_WIRE_BYTES, .bytes = {name, strlen(name)}, .parent = other->parent};
    fit_data(m, other->parent);
  }
}

static bool is_operand(const item *field) {
  return is_field(field, GRAPH_NODE, NODE_INPUT, KILN_WIRE_BYTES) && field->parent->parent && !field->is_message;
}

/* Passes an operand through a new node of any operator. */
static void insert_node(mutator *m, item *operand) {
  kiln_encoder node = {.arena = m->arena};
  const kiln_operator *op = other_operator(m);
  const char *name = kiln_sprintf(m->arena, "%x", pick(m, 1 << 12));
  for (int i = 0; i < op->min_inputs + (op->max_inputs == KILN_VARIADIC); i++)
    kiln_encode_bytes(&node, NODE_INPUT, i && pick(m, 2) ? counterpart(m, operand)->bytes : operand->bytes);
  kiln_encode_string(&node, NODE_OUTPUT, name);
  kiln_encode_string(&node, NODE_OP_TYPE, op->name);
  operand->bytes = (kiln_bytes){name, strlen(name)};
  KILN_PUSH(m->arena, operand->parent->parent->children,
            copy_of(m, &(item){GRAPH_NODE, KILN_WIRE_BYTES, .bytes = {node.data, node.size}}));
}

/* ---- Any change */

static void change(mutator *m, item *field) {
  int kind = pick(m, 12);
  item *other = counterpart(m, field);
  if ((is_length(field) || is_type(field)) && pick(m, 4)) change_alike(m, field);
  else if (is_operand(field) && pick(m, 2)) insert_node(m, field);
  else if (kind == 0 || (kind > 7 && field->is_message)) take_out(field);
  else if (kind == 1) KILN_PUSH(m->arena, field->parent->children, copy_of(m, pick(m, 2) ? field : other));
  else if (kind == 2 && pick(m, 3) == 0) field->number = 1 + pick(m, 25);
  else if (other != field && (field->is_message || kind < (field->type == KILN_WIRE_BYTES ? 8 : 3)))
    *field = *copy_of(m, other);
  else if (field->type == KILN_WIRE_BYTES) change_bytes(m, field);
  else if (field->type == KILN_WIRE_FIXED32) field->bits = other_float(m);
  else field->bits = other_integer(m, field->bits);
}

size_t mutate_message(uint8_t *data, size_t size, size_t most_size, unsigned seed) {
  mutator m = {kiln_arena_create(NULL), seed};
  item root = {.bytes = {data, size}};
  kiln_encoder out = {.arena = m.arena};
  if (pick(&m, 16)) parse(&m, &root, 0);
  if (root.is_message) {
    item *field = m.all.at[pick(&m, m.all.count)];
    /* Numbers are the likeliest to reach something new. */
    for (int tries = pick(&m, 3); tries && field->type == KILN_WIRE_BYTES; tries--)
      field = m.all.at[pick(&m, m.all.count)];
    change(&m, field);
    encode(&out, &root);
  }
  bool fits = out.size && out.size <= most_size;
  if (fits) memcpy(data, out.data, out.size);
  kiln_arena_destroy(m.arena);
  return fits ? out.size : LLVMFuzzerMutate(data, size, most_size);
}
