/* Options, and the callbacks that they carry back into Python. */
#include "native.h"

/* `callbacks` is the tuple (log, progress). Nothing can catch an exception from the log, so it is only shown. */
static void call_log(void *callbacks, kiln_log_level level, const char *message) {
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *type, *value, *traceback, *log = PyTuple_GetItem(callbacks, 0);
  PyErr_Fetch(&type, &value, &traceback);
  PyObject *result = PyObject_CallFunction(log, "iN", level, string_from(message));
  if (!result) PyErr_WriteUnraisable(log);
  Py_XDECREF(result);
  PyErr_Restore(type, value, traceback);
  PyGILState_Release(gil);
}

/* An exception, Ctrl-C included, cancels the build and stays set for its caller, who is on this thread. */
static int call_progress(void *callbacks, const char *phase, int64_t done, int64_t total) {
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *progress = PyTuple_GetItem(callbacks, 1);
  if (!PyErr_Occurred() && !PyErr_CheckSignals() && progress != Py_None)
    Py_XDECREF(PyObject_CallFunction(progress, "sLL", phase, (long long)done, (long long)total));
  int cancel = PyErr_Occurred() != NULL;
  PyGILState_Release(gil);
  return cancel;
}

static PyObject *options_create(PyObject *Py_UNUSED(module), PyObject *callbacks) {
  PyObject *log, *progress;
  kiln_options *options;
  if (!PyArg_ParseTuple(callbacks, "OO", &log, &progress) || failed(kiln_options_create(&options))) return NULL;
  kiln_options_set_log(options, call_log, callbacks);
  kiln_options_set_progress(options, call_progress, callbacks);
  return handle_create(HANDLE_OPTIONS, options, callbacks);
}

static PyObject *options_set(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_options *options;
  int option;
  long long value;
  if (!PyArg_ParseTuple(args, "O&iL", to_options, &options, &option, &value)) return NULL;
  return none_unless_failed(kiln_options_set(options, option, value));
}

static PyObject *options_set_shape(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_options *options;
  int profile, bound;
  const char *input;
  shape corner;
  if (!PyArg_ParseTuple(args, "O&isiO&", to_options, &options, &profile, &input, &bound, to_shape, &corner))
    return NULL;
  return none_unless_failed(kiln_options_set_shape(options, profile, input, bound, corner.rank, corner.dims));
}

static PyObject *options_set_axis(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_options *options;
  int profile;
  const char *axis;
  long long min, opt, max;
  if (!PyArg_ParseTuple(args, "O&is(LLL)", to_options, &options, &profile, &axis, &min, &opt, &max)) return NULL;
  return none_unless_failed(kiln_options_set_axis(options, profile, axis, min, opt, max));
}

static PyObject *options_set_example(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_options *options;
  int example;
  const char *input;
  shape given;
  if (!PyArg_ParseTuple(args, "O&isO&", to_options, &options, &example, &input, to_shape, &given)) return NULL;
  return none_unless_failed(kiln_options_set_example(options, example, input, given.rank, given.dims));
}

static PyObject *options_set_strategy(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_options *options;
  int strategy;
  if (!PyArg_ParseTuple(args, "O&i", to_options, &options, &strategy)) return NULL;
  return none_unless_failed(kiln_options_set_strategy(options, strategy));
}

static PyObject *options_set_timing_cache(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_options *options;
  const char *path;
  if (!PyArg_ParseTuple(args, "O&y", to_options, &options, &path)) return NULL;
  return none_unless_failed(kiln_options_set_timing_cache(options, path));
}

static PyObject *options_set_engine_cache(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_options *options;
  const char *folder;
  if (!PyArg_ParseTuple(args, "O&y", to_options, &options, &folder)) return NULL;
  return none_unless_failed(kiln_options_set_engine_cache(options, folder));
}

static PyObject *options_add_layer_rule(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_options *options;
  int setting;
  const char *pattern;
  shape numbers;
  if (!PyArg_ParseTuple(args, "O&isO&", to_options, &options, &setting, &pattern, to_shape, &numbers)) return NULL;
  kiln_dtype dtypes[MAX_AXES] = {0};
  for (int i = 0; i < numbers.rank; i++) dtypes[i] = (kiln_dtype)numbers.dims[i];
  return none_unless_failed(kiln_options_add_layer_rule(options, setting, pattern, numbers.rank, dtypes));
}

PyMethodDef options_functions[] = {
    {"options_create", options_create, METH_VARARGS},
    {"options_set", options_set, METH_VARARGS},
    {"options_set_shape", options_set_shape, METH_VARARGS},
    {"options_set_axis", options_set_axis, METH_VARARGS},
    {"options_set_example", options_set_example, METH_VARARGS},
    {"options_set_strategy", options_set_strategy, METH_VARARGS},
    {"options_set_timing_cache", options_set_timing_cache, METH_VARARGS},
    {"options_set_engine_cache", options_set_engine_cache, METH_VARARGS},
    {"options_add_layer_rule", options_add_layer_rule, METH_VARARGS},
    {0},
};
