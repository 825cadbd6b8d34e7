/* Packs spans by playing the steps through a heap, whose free pieces merge with their neighbours and wait in a bin for
 * each power of two. The time is linear. */
#include "plan/memory.h"

enum { BINS = 64, MOST_TRIED = 16 };

typedef struct piece {
  size_t offset, bytes;
  bool is_free;
  struct piece *below, *above;
  struct piece *next, **link; /* in its bin; or, by `next` alone, among those whose spans end at one step */
} piece;

typedef struct {
  kiln_arena *arena;
  piece *bins[BINS], *top;
} heap;

static int bin_of(size_t bytes) { return BINS - 1 - __builtin_clzll(bytes); }

static void put_in_bin(heap *h, piece *p) {
  p->is_free = true;
  p->link = &h->bins[bin_of(p->bytes)];
  p->next = *p->link;
  if (p->next) p->next->link = &p->next;
  *p->link = p;
}

static piece *take_from_bin(piece *p) {
  p->is_free = false;
  *p->link = p->next;
  if (p->next) p->next->link = p->link;
  return p;
}

static piece *add_above(heap *h, piece *below, size_t bytes) {
  piece *p = KILN_NEW(h->arena, piece, 1);
  *p = (piece){below->offset + below->bytes, bytes, .below = below, .above = below->above};
  *(p->above ? &p->above->below : &h->top) = p;
  return below->above = p;
}

static void absorb_above(heap *h, piece *p) {
  p->bytes += p->above->bytes;
  p->above = p->above->above;
  *(p->above ? &p->above->below : &h->top) = p;
}

static piece *find_free(const heap *h, size_t bytes) {
  for (int bin = bin_of(bytes); bin < BINS; bin++) {
    piece *p = h->bins[bin];
    for (int tried = 0; p && tried < MOST_TRIED; tried++, p = p->next)
      if (p->bytes >= bytes) return p;
  }
  return h->top->is_free ? h->top : NULL;
}

static piece *claim(heap *h, size_t bytes) {
  piece *p = find_free(h, bytes);
  if (!p) return add_above(h, h->top, bytes);
  size_t found_bytes = take_from_bin(p)->bytes;
  p->bytes = bytes; /* The top one may grow. */
  if (found_bytes > bytes) put_in_bin(h, add_above(h, p, found_bytes - bytes));
  return p;
}

static void release(heap *h, piece *p) {
  if (p->above && p->above->is_free) {
    take_from_bin(p->above);
    absorb_above(h, p);
  }
  if (p->below->is_free) {
    p = take_from_bin(p->below);
    absorb_above(h, p);
  }
  put_in_bin(h, p);
}

size_t kiln_pack_in_heap(kiln_arena *scratch, kiln_span *const *spans, int count) {
  int step_count = 0;
  for (int i = 0; i < count; i++) step_count = KILN_MAX(step_count, spans[i]->last_step + 1);
  KILN_LIST(kiln_span *) *beginning = kiln_allocate(scratch, (size_t)step_count, sizeof *beginning);
  for (int i = 0; i < count; i++) KILN_PUSH(scratch, beginning[spans[i]->first_step], spans[i]);

  piece **ending = KILN_NEW(scratch, piece *, step_count);
  heap h = {scratch, .top = KILN_NEW(scratch, piece, 1)}; /* An empty piece stays at the bottom. */
  for (int step = 0; step < step_count; step++) {
    KILN_EACH(span, beginning[step]) {
      piece *p = claim(&h, (*span)->bytes);
      (*span)->offset = p->offset;
      p->next = ending[(*span)->last_step];
      ending[(*span)->last_step] = p;
    }
    for (piece *p = ending[step], *next; p; p = next) {
      next = p->next;
      release(&h, p);
    }
  }
  return h.top->offset + h.top->bytes;
}
