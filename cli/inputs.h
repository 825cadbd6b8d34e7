/* A set of inputs for an engine, from files or made up. */
#pragma once

#include "preprocess.h"
#include "tensor_files.h"
#include "values.h"

#define INPUT_EXTENSIONS TENSOR_EXTENSIONS "|npz|png|jpg|jpeg"

extern const flag_group input_flags;

typedef struct {
  const kiln_engine *engine;
  int count;
  kiln_tensor *tensors; /* `data` is NULL for an input that has no value yet */
  const char **origins; /* the file of each, or NULL */
  const char *path;     /* the folder or file of a whole sample, or NULL */
  int profile;          /* -1 unless --useProfile chose one */
  shape_list shapes;    /* from --shapes */
  preprocessing preprocessing;
} input_set;

/* Reads the flags alone, so that wrong usage is refused before a long build. */
input_set read_input_flags(const command_line *line);
/* Starts an empty set of values for `engine`. */
void start_inputs(input_set *inputs, const kiln_engine *engine);

/* Loads --input and --inputs. */
void load_inputs(input_set *inputs, const command_line *line);
/* Fills the inputs that are still empty from a folder or an .npz file, and fails if it lacks one. */
void load_sample(input_set *inputs, const char *path);
/* Reads a .npy, .npz, .pb, JPEG or PNG file. Its contents tell which. */
void load_input_file(input_set *inputs, int index, const char *path);

/* Each deals with the inputs that are still empty. Made-up values are the same every time. */
void make_up_inputs(input_set *inputs);
void require_inputs(const input_set *inputs);

/* The model's type for an input, and whether the input's values decide shapes. */
kiln_tensor input_type(const kiln_engine *engine, int index);
bool decides_shapes(const kiln_engine *engine, int index);

/* A context that is bound to the inputs. */
kiln_context *create_context(const input_set *inputs);
