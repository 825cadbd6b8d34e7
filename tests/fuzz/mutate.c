/* Changing bytes at random mostly breaks a length, and so tests only the wire reader. This knows no schema: a field is
 * taken for a message if it parses as one. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"
#include "onnx/schema.h"
#include "onnx/wire.h"
#include "ops/operator.h"

enum { DEEPEST = 24, ROOM_TO_GROW = 32 };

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

static const char *other_operator(mutator *m) {
  static int count = 1;
  while (kiln_operator_at(count)) count++;
  return kiln_operator_at(pick(m, count))->name;
}

static void change_bytes(mutator *m, item *field) {
  size_t size = field->bytes.size;
  uint8_t *data = KILN_NEW(m->arena, uint8_t, size + ROOM_TO_GROW);
  if (size) memcpy(data, field->bytes.data, size);
  bool numbers = size >= 4 && size % 4 == 0 && !is_text(field->bytes) && pick(m, 4);
  if (field->number == NODE_OP_TYPE && field->parent->number == GRAPH_NODE && pick(m, 8)) {
    const char *name = other_operator(m);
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

static void change(mutator *m, item *field) {
  int kind = pick(m, 12);
  item *other = counterpart(m, field);
  if (kind == 0 || (kind > 7 && field->is_message)) take_out(field);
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
