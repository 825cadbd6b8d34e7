/* What calibrating learns about each channel of a tensor that weights multiply, and two uses of it for int8.
 *
 * Balancing   One scale must span the largest channel, which leaves the small ones few steps. So each channel is
 * divided by a factor before it is quantized, and the weights that it meets are multiplied by the same. Correcting
 * Rounded weights times the channels' means shift each output by a constant, which the bias takes back. */
#pragma once

#include "base/threads.h"
#include "model/survey.h"
#include "onnx/compose.h"

typedef struct {
  double peak, mean, square; /* The last is the mean of the squares. */
} kiln_channel;

typedef struct kiln_channels {
  int axis, count;
  kiln_channel *at;
} kiln_channels;

/* ---- channels.c */

/* The axis of the node's first input that its weight sums over; -1 if it is no product that can be balanced. */
int kiln_summed_axis(const kiln_survey *survey, const kiln_node *node);

/* Adds a tensor in host memory, leaving sums in place of means. It neither allocates nor raises. */
void kiln_channels_add(kiln_channels *sums, const kiln_tensor *tensor);
/* With `count` values in each channel's sums; a plain copy if that is 1. */
kiln_channels *kiln_channels_mean(kiln_arena *arena, const kiln_channels *sums, double count);

/* ---- balance.c */

typedef struct {
  const kiln_channels *channels;
  const double *factors; /* for each channel, at most 1; NULL if it is not balanced */
  double range;          /* of the tensor, once it is */
} kiln_balance;

/* `readers` are products whose summed axis is that of the channels. `range` is the calibrated one. */
kiln_balance kiln_choose_balance(kiln_arena *arena, const kiln_survey *survey, const kiln_channels *channels,
                                 double range, int reader_count, const kiln_node *const *readers);
/* Adds the division by the factors, and returns the name of its result. */
const char *kiln_balance_tensor(kiln_composer *c, const kiln_survey *survey, const char *name,
                                const kiln_balance *balance);
/* Adds a product's weight in int8, and a convolution's corrected bias, and puts their names among the node's inputs. */
void kiln_fit_weights(kiln_composer *c, kiln_threads *threads, const kiln_survey *survey, kiln_node *node,
                      const kiln_balance *balance);
