/* An engine's weights, and engines with other ones. */
#include "native.h"

static PyObject *engine_weights(PyObject *Py_UNUSED(module), PyObject *handle) {
  kiln_engine *engine;
  if (!to_engine(handle, &engine)) return NULL;
  PyObject *list = PyList_New(kiln_engine_weight_count(engine));
  for (int i = 0; list && i < kiln_engine_weight_count(engine); i++) {
    kiln_tensor type;
    int missing;
    PyObject *item = failed(kiln_engine_weight(engine, i, &type, &missing))
                         ? NULL
                         : Py_BuildValue("NNN", string_from(kiln_engine_weight_name(engine, i)), tensor_to_tuple(&type),
                                         PyBool_FromLong(missing));
    if (!item || PyList_SetItem(list, i, item)) Py_CLEAR(list);
  }
  return list;
}

/* A refitted engine logs through the callbacks of the engine that it came from, so it keeps that one's options. */
static PyObject *refitted(kiln_status status, kiln_engine *engine, PyObject *args) {
  return engine_keeping(status, engine, handle_parent(PyTuple_GetItem(args, 1)));
}

/* `list` holds (name, dtype, memory, shape, address) for each weight. */
static PyObject *engine_refit(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_options *options;
  kiln_engine *old, *engine = NULL;
  PyObject *list;
  if (!PyArg_ParseTuple(args, "O&O&O!", to_options, &options, to_engine, &old, &PyList_Type, &list)) return NULL;
  Py_ssize_t count = PyList_Size(list);
  kiln_tensor *tensors = PyMem_Calloc((size_t)count + 1, sizeof(kiln_tensor) + sizeof(shape) + sizeof(char *));
  if (!tensors) return PyErr_NoMemory();
  shape *shapes = (shape *)(tensors + count);
  const char **names = (const char **)(shapes + count);
  for (Py_ssize_t i = 0; i < count; i++) {
    int dtype, memory;
    void *data;
    if (!PyArg_ParseTuple(PyList_GetItem(list, i), "siiO&O&", &names[i], &dtype, &memory, to_shape, &shapes[i],
                          to_address, &data))
      break;
    tensors[i] = (kiln_tensor){dtype, memory, shapes[i].rank, shapes[i].dims, data};
  }
  kiln_status status = KILN_OK;
  if (!PyErr_Occurred()) WITHOUT_GIL(status = kiln_engine_refit(old, (int)count, names, tensors, options, &engine));
  PyMem_Free(tensors);
  return refitted(status, engine, args);
}

static PyObject *engine_refit_onnx(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_options *options;
  kiln_engine *old, *engine = NULL;
  const char *path;
  if (!PyArg_ParseTuple(args, "O&O&y", to_options, &options, to_engine, &old, &path)) return NULL;
  kiln_status status;
  WITHOUT_GIL(status = kiln_engine_refit_onnx(old, path, options, &engine));
  return refitted(status, engine, args);
}

static PyObject *engine_refit_onnx_from_memory(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_options *options;
  kiln_engine *old, *engine = NULL;
  const char *model, *folder = NULL;
  Py_ssize_t bytes;
  if (!PyArg_ParseTuple(args, "O&O&y#|y", to_options, &options, to_engine, &old, &model, &bytes, &folder)) return NULL;
  kiln_status status;
  WITHOUT_GIL(status = kiln_engine_refit_onnx_from_memory(old, model, (size_t)bytes, folder, options, &engine));
  return refitted(status, engine, args);
}

PyMethodDef refit_functions[] = {
    {"engine_weights", engine_weights, METH_O},
    {"engine_refit", engine_refit, METH_VARARGS},
    {"engine_refit_onnx", engine_refit_onnx, METH_VARARGS},
    {"engine_refit_onnx_from_memory", engine_refit_onnx_from_memory, METH_VARARGS},
    {0},
};
