/* Engines, and buffers on their devices. */
#include "native.h"

PyObject *engine_keeping(kiln_status status, kiln_engine *engine, PyObject *options) {
  if (!failed(status)) return handle_create(HANDLE_ENGINE, engine, options);
  WITHOUT_GIL(kiln_engine_destroy(engine));
  return NULL;
}

/* The options are the first of `args`. */
static PyObject *engine_unless_failed(kiln_status status, kiln_engine *engine, PyObject *args) {
  return engine_keeping(status, engine, PyTuple_GetItem(args, 0));
}

static PyObject *engine_from_path(PyObject *args,
                                  kiln_status (*open)(const char *, const kiln_options *, kiln_engine **)) {
  kiln_options *options;
  const char *path;
  if (!PyArg_ParseTuple(args, "O&y", to_options, &options, &path)) return NULL;
  kiln_engine *engine = NULL;
  kiln_status status;
  WITHOUT_GIL(status = open(path, options, &engine));
  return engine_unless_failed(status, engine, args);
}

static PyObject *engine_build(PyObject *Py_UNUSED(module), PyObject *args) {
  return engine_from_path(args, kiln_engine_build);
}

static PyObject *engine_load(PyObject *Py_UNUSED(module), PyObject *args) {
  return engine_from_path(args, kiln_engine_load);
}

static PyObject *engine_build_from_memory(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_options *options;
  const char *model, *folder = NULL;
  Py_ssize_t bytes;
  if (!PyArg_ParseTuple(args, "O&y#|y", to_options, &options, &model, &bytes, &folder)) return NULL;
  kiln_engine *engine = NULL;
  kiln_status status;
  WITHOUT_GIL(status = kiln_engine_build_from_memory(model, (size_t)bytes, folder, options, &engine));
  return engine_unless_failed(status, engine, args);
}

static PyObject *engine_load_from_memory(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_options *options;
  void *file;
  Py_ssize_t bytes;
  if (!PyArg_ParseTuple(args, "O&O&n", to_options, &options, to_address, &file, &bytes)) return NULL;
  kiln_engine *engine = NULL;
  kiln_status status;
  WITHOUT_GIL(status = kiln_engine_load_from_memory(file, (size_t)bytes, options, &engine));
  return engine_unless_failed(status, engine, args);
}

static PyObject *engine_build_from_network(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_options *options;
  kiln_network *network, *copy; /* Other threads may change the original meanwhile. */
  if (!PyArg_ParseTuple(args, "O&O&", to_options, &options, to_network, &network) ||
      failed(kiln_network_copy(network, &copy)))
    return NULL;
  kiln_engine *engine = NULL;
  kiln_status status;
  WITHOUT_GIL(status = kiln_engine_build_from_network(copy, options, &engine));
  kiln_network_destroy(copy);
  return engine_unless_failed(status, engine, args);
}

static PyObject *engine_save(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_engine *engine;
  const char *path;
  int weights = KILN_WEIGHTS_COMPACT;
  if (!PyArg_ParseTuple(args, "O&y|i", to_engine, &engine, &path, &weights)) return NULL;
  kiln_status status;
  WITHOUT_GIL(status = kiln_engine_save_with(engine, path, weights));
  return none_unless_failed(status);
}

static PyObject *engine_facts(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_engine *engine;
  if (!PyArg_ParseTuple(args, "O&", to_engine, &engine)) return NULL;
  return Py_BuildValue("iNiii", kiln_engine_target(engine), string_from(kiln_engine_device_name(engine)),
                       kiln_engine_input_count(engine), kiln_engine_output_count(engine),
                       kiln_engine_profile_count(engine));
}

static PyObject *engine_port(PyObject *args, const char *(*name)(const kiln_engine *, int),
                             kiln_status (*describe)(const kiln_engine *, int, kiln_tensor *)) {
  kiln_engine *engine;
  int index;
  kiln_tensor type;
  if (!PyArg_ParseTuple(args, "O&i", to_engine, &engine, &index) || failed(describe(engine, index, &type))) return NULL;
  return Py_BuildValue("NN", string_from(name(engine, index)), tensor_to_tuple(&type));
}

static PyObject *engine_input(PyObject *Py_UNUSED(module), PyObject *args) {
  return engine_port(args, kiln_engine_input_name, kiln_engine_input);
}

static PyObject *engine_output(PyObject *Py_UNUSED(module), PyObject *args) {
  return engine_port(args, kiln_engine_output_name, kiln_engine_output);
}

static PyObject *engine_profile_input(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_engine *engine;
  int profile, index, bound;
  kiln_tensor corner;
  if (!PyArg_ParseTuple(args, "O&iii", to_engine, &engine, &profile, &index, &bound)) return NULL;
  return failed(kiln_engine_profile_input(engine, profile, index, bound, &corner)) ? NULL : tensor_to_tuple(&corner);
}

static PyObject *engine_export_dla(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_engine *engine;
  const char *folder;
  if (!PyArg_ParseTuple(args, "O&y", to_engine, &engine, &folder)) return NULL;
  char *text = NULL;
  kiln_status status;
  WITHOUT_GIL(status = kiln_engine_export_dla(engine, folder, KILN_FORMAT_TEXT, &text));
  return text_unless_failed(status, text);
}

static PyObject *engine_describe(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_engine *engine;
  int format;
  if (!PyArg_ParseTuple(args, "O&i", to_engine, &engine, &format)) return NULL;
  char *text = NULL;
  kiln_status status;
  WITHOUT_GIL(status = kiln_engine_describe(engine, format, &text));
  return text_unless_failed(status, text);
}

/* `list` holds (dtype, memory, shape, address) for each input of each sample. */
static PyObject *engine_guard(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_engine *engine;
  kiln_options *options;
  int sample_count;
  PyObject *list;
  double max_error;
  if (!PyArg_ParseTuple(args, "O&O&iO!d", to_engine, &engine, to_options, &options, &sample_count, &PyList_Type, &list,
                        &max_error))
    return NULL;
  kiln_tensor *tensors = tensors_from(list);
  if (!tensors) return NULL;
  char *report = NULL;
  kiln_status status;
  WITHOUT_GIL(status = kiln_engine_guard(engine, options, sample_count, tensors, max_error, KILN_FORMAT_TEXT, &report));
  PyMem_Free(tensors);
  return text_unless_failed(status, report);
}

static PyObject *buffer_create(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_engine *engine;
  Py_ssize_t bytes;
  if (!PyArg_ParseTuple(args, "O&n", to_engine, &engine, &bytes)) return NULL;
  void *address;
  kiln_status status;
  WITHOUT_GIL(status = kiln_buffer_create(engine, (size_t)bytes, &address));
  if (failed(status)) return NULL;
  PyObject *buffer = handle_create(HANDLE_BUFFER, address, PyTuple_GetItem(args, 0));
  return buffer ? Py_BuildValue("NN", buffer, PyLong_FromVoidPtr(address)) : NULL;
}

static PyObject *buffer_copy(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_engine *engine;
  void *to, *from;
  int to_memory, from_memory;
  Py_ssize_t bytes;
  if (!PyArg_ParseTuple(args, "O&O&iO&in", to_engine, &engine, to_address, &to, &to_memory, to_address, &from,
                        &from_memory, &bytes))
    return NULL;
  kiln_status status;
  WITHOUT_GIL(status = kiln_buffer_copy(engine, to, to_memory, from, from_memory, (size_t)bytes));
  return none_unless_failed(status);
}

PyMethodDef engine_functions[] = {
    {"engine_build", engine_build, METH_VARARGS},
    {"engine_build_from_memory", engine_build_from_memory, METH_VARARGS},
    {"engine_build_from_network", engine_build_from_network, METH_VARARGS},
    {"engine_load_from_memory", engine_load_from_memory, METH_VARARGS},
    {"engine_load", engine_load, METH_VARARGS},
    {"engine_save", engine_save, METH_VARARGS},
    {"engine_facts", engine_facts, METH_VARARGS},
    {"engine_input", engine_input, METH_VARARGS},
    {"engine_output", engine_output, METH_VARARGS},
    {"engine_profile_input", engine_profile_input, METH_VARARGS},
    {"engine_export_dla", engine_export_dla, METH_VARARGS},
    {"engine_describe", engine_describe, METH_VARARGS},
    {"engine_guard", engine_guard, METH_VARARGS},
    {"buffer_create", buffer_create, METH_VARARGS},
    {"buffer_copy", buffer_copy, METH_VARARGS},
    {0},
};
