/* Verifiers. Each belongs to one call of Engine.verify. */
#include "native.h"

static PyObject *verifier_create(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_engine *engine;
  double tolerance;
  kiln_verifier *verifier;
  if (!PyArg_ParseTuple(args, "O&d", to_engine, &engine, &tolerance)) return NULL;
  if (failed(kiln_verifier_create(engine, tolerance, &verifier))) return NULL;
  return handle_create(HANDLE_VERIFIER, verifier, PyTuple_GetItem(args, 0));
}

/* From a list of (dtype, shape, address). One PyMem_Free releases the result. */
static kiln_tensor *host_tensors(PyObject *list) {
  Py_ssize_t count = PyList_Size(list);
  if (count < 0) return NULL;
  kiln_tensor *tensors = PyMem_Calloc((size_t)count + 1, sizeof(kiln_tensor) + sizeof(shape));
  if (!tensors) return (kiln_tensor *)PyErr_NoMemory();
  shape *shapes = (shape *)(tensors + count);
  for (Py_ssize_t i = 0; i < count; i++) {
    int dtype;
    void *data;
    if (!PyArg_ParseTuple(PyList_GetItem(list, i), "iO&O&", &dtype, to_shape, &shapes[i], to_address, &data)) {
      PyMem_Free(tensors);
      return NULL;
    }
    tensors[i] = (kiln_tensor){dtype, KILN_MEMORY_HOST, shapes[i].rank, shapes[i].dims, data};
  }
  return tensors;
}

static PyObject *verifier_check(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_verifier *verifier;
  const char *name;
  PyObject *input_list, *output_list;
  if (!PyArg_ParseTuple(args, "O&sOO", to_verifier, &verifier, &name, &input_list, &output_list)) return NULL;
  kiln_tensor *inputs = host_tensors(input_list);
  kiln_tensor *outputs = inputs && output_list != Py_None ? host_tensors(output_list) : NULL;
  kiln_status status = KILN_OK;
  int passed = 0;
  if (!PyErr_Occurred()) WITHOUT_GIL(status = kiln_verifier_check(verifier, name, inputs, outputs, &passed));
  PyMem_Free(inputs);
  PyMem_Free(outputs);
  return failed(status) ? NULL : PyBool_FromLong(passed);
}

static PyObject *verifier_diagnose(PyObject *Py_UNUSED(module), PyObject *handle) {
  kiln_verifier *verifier;
  if (!to_verifier(handle, &verifier)) return NULL;
  kiln_status status;
  WITHOUT_GIL(status = kiln_verifier_diagnose(verifier));
  return none_unless_failed(status);
}

static PyObject *verifier_reduce(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_verifier *verifier;
  const char *folder;
  if (!PyArg_ParseTuple(args, "O&y", to_verifier, &verifier, &folder)) return NULL;
  kiln_status status;
  WITHOUT_GIL(status = kiln_verifier_reduce(verifier, folder));
  return none_unless_failed(status);
}

static PyObject *verifier_describe(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_verifier *verifier;
  int format;
  if (!PyArg_ParseTuple(args, "O&i", to_verifier, &verifier, &format)) return NULL;
  char *text = NULL;
  kiln_status status = kiln_verifier_describe(verifier, format, &text);
  return text_unless_failed(status, text);
}

PyMethodDef verifier_functions[] = {
    {"verifier_create", verifier_create, METH_VARARGS},     {"verifier_check", verifier_check, METH_VARARGS},
    {"verifier_diagnose", verifier_diagnose, METH_O},       {"verifier_reduce", verifier_reduce, METH_VARARGS},
    {"verifier_describe", verifier_describe, METH_VARARGS}, {0},
};
