/* tensorkiln._native: kiln.h, function for function. Addresses cross as integers, and handles as capsules. The checks
 * that make this safe, and everything that is a matter of convenience, are in Python. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "kiln_network.h"

/* Runs a statement while other Python threads go on. The library's callbacks take the GIL back. */
#define WITHOUT_GIL(statement)                  \
  do {                                          \
    PyThreadState *saved = PyEval_SaveThread(); \
    statement;                                  \
    PyEval_RestoreThread(saved);                \
  } while (0)

/* Ends `status`. Returns nonzero, with an exception set, if it was a failure or a callback raised. */
int failed(kiln_status status);
PyObject *none_unless_failed(kiln_status status);
/* Like none_unless_failed, for a call that made `text`, which this releases. */
PyObject *text_unless_failed(kiln_status status, char *text);
/* Names in a model are bytes; those that are not UTF-8 still get a string. */
PyObject *string_from(const char *text);

typedef enum {
  HANDLE_OPTIONS,
  HANDLE_ENGINE,
  HANDLE_CONTEXT,
  HANDLE_BUFFER,
  HANDLE_VERIFIER,
  HANDLE_CALIBRATION,
  HANDLE_CALIBRATOR,
  HANDLE_NETWORK
} handle_kind;

/* Takes over `pointer`, and keeps `parent` alive until it is destroyed. A buffer's parent is its engine. */
PyObject *handle_create(handle_kind kind, void *pointer, PyObject *parent);

/* Borrowed. */
PyObject *handle_parent(PyObject *capsule);
/* The engine's handle, unless `status` is a failure. It keeps the options, because they hold its callbacks. */
PyObject *engine_keeping(kiln_status status, kiln_engine *engine, PyObject *options);

/* Converters for the "O&" of PyArg_ParseTuple. */
int to_options(PyObject *object, void *out_options);
int to_engine(PyObject *object, void *out_engine);
int to_context(PyObject *object, void *out_context);
int to_verifier(PyObject *object, void *out_verifier);
int to_network(PyObject *object, void *out_network);
int to_calibration(PyObject *object, void *out_calibration);
int to_calibrator(PyObject *object, void *out_calibrator);
int to_address(PyObject *object, void *out_address);
int to_shape(PyObject *object, void *out_shape);

enum { MAX_AXES = 64 }; /* NumPy's limit; the library checks its own */

typedef struct {
  int rank;
  int64_t dims[MAX_AXES];
} shape;

PyObject *tuple_from(const int64_t *values, int count);
/* (dtype, memory, shape, address), where the shape is None if the rank is unknown. */
PyObject *tensor_to_tuple(const kiln_tensor *tensor);
/* From a list of such tuples. One PyMem_Free releases the result. */
kiln_tensor *tensors_from(PyObject *list);

extern PyMethodDef options_functions[], engine_functions[], context_functions[], verifier_functions[],
    refit_functions[], calibration_functions[], format_functions[], plugin_functions[], partition_functions[],
    network_functions[], dlpack_functions[];
