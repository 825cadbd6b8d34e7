/* Calibrations, calibrators and the export of quantized models. */
#include "native.h"

static PyObject *calibration_create(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
  kiln_calibration *calibration;
  return failed(kiln_calibration_create(&calibration)) ? NULL : handle_create(HANDLE_CALIBRATION, calibration, Py_None);
}

static PyObject *calibration_set(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_calibration *calibration;
  const char *tensor;
  float scale;
  if (!PyArg_ParseTuple(args, "O&sf", to_calibration, &calibration, &tensor, &scale)) return NULL;
  return none_unless_failed(kiln_calibration_set(calibration, tensor, scale));
}

static PyObject *calibration_entries(PyObject *Py_UNUSED(module), PyObject *handle) {
  kiln_calibration *calibration;
  PyObject *list = to_calibration(handle, &calibration) ? PyList_New(0) : NULL;
  const char *tensor;
  float scale;
  for (int i = 0; list && (tensor = kiln_calibration_entry(calibration, i, &scale)); i++) {
    PyObject *item = Py_BuildValue("Nf", string_from(tensor), scale);
    if (!item || PyList_Append(list, item)) Py_CLEAR(list);
    Py_XDECREF(item);
  }
  return list;
}

static PyObject *calibration_read(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_calibration *calibration;
  const char *cache;
  Py_ssize_t bytes;
  if (!PyArg_ParseTuple(args, "O&y#", to_calibration, &calibration, &cache, &bytes)) return NULL;
  return none_unless_failed(kiln_calibration_read(calibration, cache, (size_t)bytes));
}

static PyObject *calibration_write(PyObject *Py_UNUSED(module), PyObject *handle) {
  kiln_calibration *calibration;
  char *cache;
  if (!to_calibration(handle, &calibration) || failed(kiln_calibration_write(calibration, &cache))) return NULL;
  PyObject *result = PyBytes_FromString(cache);
  kiln_free(cache);
  return result;
}

static PyObject *options_set_calibration(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_options *options;
  kiln_calibration *calibration;
  if (!PyArg_ParseTuple(args, "O&O&", to_options, &options, to_calibration, &calibration)) return NULL;
  return none_unless_failed(kiln_options_set_calibration(options, calibration));
}

static PyObject *calibrator_create(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_engine *engine;
  kiln_options *options;
  kiln_calibrator *calibrator;
  if (!PyArg_ParseTuple(args, "O&O&", to_engine, &engine, to_options, &options)) return NULL;
  kiln_status status;
  WITHOUT_GIL(status = kiln_calibrator_create(engine, options, &calibrator));
  return failed(status) ? NULL : handle_create(HANDLE_CALIBRATOR, calibrator, PyTuple_GetItem(args, 0));
}

/* `list` holds (dtype, memory, shape, address) for each input. */
static PyObject *calibrator_add(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_calibrator *calibrator;
  PyObject *list;
  if (!PyArg_ParseTuple(args, "O&O!", to_calibrator, &calibrator, &PyList_Type, &list)) return NULL;
  kiln_tensor *tensors = tensors_from(list);
  if (!tensors) return NULL;
  kiln_status status;
  WITHOUT_GIL(status = kiln_calibrator_add(calibrator, tensors));
  PyMem_Free(tensors);
  return none_unless_failed(status);
}

static PyObject *calibrator_scales(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_calibrator *calibrator;
  kiln_calibration *calibration;
  int method;
  double percentile;
  if (!PyArg_ParseTuple(args, "O&idO&", to_calibrator, &calibrator, &method, &percentile, to_calibration, &calibration))
    return NULL;
  kiln_status status;
  WITHOUT_GIL(status = kiln_calibrator_scales(calibrator, method, percentile, calibration));
  return none_unless_failed(status);
}

static PyObject *engine_export(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_engine *engine;
  const char *path;
  if (!PyArg_ParseTuple(args, "O&y", to_engine, &engine, &path)) return NULL;
  kiln_status status;
  WITHOUT_GIL(status = kiln_engine_export(engine, path));
  return none_unless_failed(status);
}

PyMethodDef calibration_functions[] = {
    {"calibration_create", calibration_create, METH_NOARGS},
    {"calibration_set", calibration_set, METH_VARARGS},
    {"calibration_entries", calibration_entries, METH_O},
    {"calibration_read", calibration_read, METH_VARARGS},
    {"calibration_write", calibration_write, METH_O},
    {"options_set_calibration", options_set_calibration, METH_VARARGS},
    {"calibrator_create", calibrator_create, METH_VARARGS},
    {"calibrator_add", calibrator_add, METH_VARARGS},
    {"calibrator_scales", calibrator_scales, METH_VARARGS},
    {"engine_export", engine_export, METH_VARARGS},
    {0},
};
