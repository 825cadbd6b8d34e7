/* The module itself, and the conversions that its functions share. */
#include "native.h"

#include <string.h>

PyObject *string_from(const char *text) { return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace"); }

static void raise_status(kiln_status status) {
  PyObject *errors = PyImport_ImportModule("tensorkiln._errors");
  if (!errors) return;
  PyObject *error = PyObject_CallMethod(errors, "from_status", "iN", kiln_status_code(status),
                                        string_from(kiln_status_message(status)));
  if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
  Py_XDECREF(error);
  Py_DECREF(errors);
}

int failed(kiln_status status) {
  if (status && !PyErr_Occurred()) raise_status(status);
  kiln_status_destroy(status);
  return PyErr_Occurred() != NULL;
}

PyObject *none_unless_failed(kiln_status status) { return failed(status) ? NULL : Py_BuildValue(""); }

PyObject *text_unless_failed(kiln_status status, char *text) {
  PyObject *result = failed(status) ? NULL : string_from(text);
  kiln_free(text);
  return result;
}

/* ---- Handles */

static const char *const handle_names[] = {"kiln_options",  "kiln_engine",      "kiln_context",    "kiln_buffer",
                                           "kiln_verifier", "kiln_calibration", "kiln_calibrator", "kiln_network"};

typedef struct {
  handle_kind kind;
  void *pointer;
  PyObject *parent;
} handle;

static int unwrap(PyObject *capsule, handle_kind kind, void *out_pointer) {
  const handle *held = PyCapsule_GetPointer(capsule, handle_names[kind]);
  if (held) memcpy(out_pointer, &held->pointer, sizeof held->pointer);
  return held != NULL;
}

int to_options(PyObject *object, void *out_options) { return unwrap(object, HANDLE_OPTIONS, out_options); }
int to_engine(PyObject *object, void *out_engine) { return unwrap(object, HANDLE_ENGINE, out_engine); }
int to_context(PyObject *object, void *out_context) { return unwrap(object, HANDLE_CONTEXT, out_context); }
int to_verifier(PyObject *object, void *out_verifier) { return unwrap(object, HANDLE_VERIFIER, out_verifier); }
int to_calibration(PyObject *object, void *out_calibration) {
  return unwrap(object, HANDLE_CALIBRATION, out_calibration);
}
int to_calibrator(PyObject *object, void *out_calibrator) { return unwrap(object, HANDLE_CALIBRATOR, out_calibrator); }
int to_network(PyObject *object, void *out_network) { return unwrap(object, HANDLE_NETWORK, out_network); }

static void destroy_pointer(handle_kind kind, void *pointer, PyObject *parent) {
  kiln_engine *engine;
  switch (kind) {
  case HANDLE_OPTIONS: kiln_options_destroy(pointer); break;
  case HANDLE_ENGINE: WITHOUT_GIL(kiln_engine_destroy(pointer)); break;
  case HANDLE_CONTEXT: WITHOUT_GIL(kiln_context_destroy(pointer)); break;
  case HANDLE_VERIFIER: WITHOUT_GIL(kiln_verifier_destroy(pointer)); break;
  case HANDLE_CALIBRATION: kiln_calibration_destroy(pointer); break;
  case HANDLE_CALIBRATOR: WITHOUT_GIL(kiln_calibrator_destroy(pointer)); break;
  case HANDLE_NETWORK: kiln_network_destroy(pointer); break;
  case HANDLE_BUFFER:
    if (to_engine(parent, &engine)) WITHOUT_GIL(kiln_buffer_destroy(engine, pointer));
    break;
  }
}

static void handle_destroy(PyObject *capsule) {
  handle *held = PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule));
  destroy_pointer(held->kind, held->pointer, held->parent);
  Py_DECREF(held->parent);
  PyMem_Free(held);
}

PyObject *handle_create(handle_kind kind, void *pointer, PyObject *parent) {
  handle *held = PyMem_Malloc(sizeof *held);
  if (!held) PyErr_NoMemory();
  PyObject *capsule = held ? PyCapsule_New(held, handle_names[kind], handle_destroy) : NULL;
  if (!capsule) {
    destroy_pointer(kind, pointer, parent);
    PyMem_Free(held);
    return NULL;
  }
  *held = (handle){kind, pointer, Py_NewRef(parent)};
  return capsule;
}

PyObject *handle_parent(PyObject *capsule) {
  return ((handle *)PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)))->parent;
}

/* ---- Addresses, shapes and tensors */

int to_address(PyObject *object, void *out_address) {
  *(void **)out_address = PyLong_AsVoidPtr(object);
  return !PyErr_Occurred();
}

int to_shape(PyObject *object, void *out_shape) {
  shape *result = out_shape;
  Py_ssize_t rank = PyTuple_Size(object);
  if (rank > MAX_AXES) PyErr_Format(PyExc_ValueError, "a shape has %zd axes, and the most is %d", rank, MAX_AXES);
  for (Py_ssize_t i = 0; i < rank && !PyErr_Occurred(); i++)
    result->dims[i] = PyLong_AsLongLong(PyTuple_GetItem(object, i));
  result->rank = (int)rank;
  return !PyErr_Occurred();
}

PyObject *tuple_from(const int64_t *values, int count) {
  PyObject *tuple = PyTuple_New(count);
  for (int i = 0; tuple && i < count; i++) {
    PyObject *item = PyLong_FromLongLong(values[i]);
    if (!item || PyTuple_SetItem(tuple, i, item)) Py_CLEAR(tuple);
  }
  return tuple;
}

PyObject *tensor_to_tuple(const kiln_tensor *tensor) {
  PyObject *dims = tensor->rank < 0 ? Py_NewRef(Py_None) : tuple_from(tensor->shape, tensor->rank);
  return Py_BuildValue("iiNN", tensor->dtype, tensor->memory, dims, PyLong_FromVoidPtr(tensor->data));
}

kiln_tensor *tensors_from(PyObject *list) {
  Py_ssize_t count = PyList_Size(list);
  kiln_tensor *tensors = PyMem_Calloc((size_t)count + 1, sizeof(kiln_tensor) + sizeof(shape));
  if (!tensors) return (kiln_tensor *)PyErr_NoMemory();
  shape *shapes = (shape *)(tensors + count);
  for (Py_ssize_t i = 0; i < count; i++) {
    int dtype, memory;
    void *data;
    if (!PyArg_ParseTuple(PyList_GetItem(list, i), "iiO&O&", &dtype, &memory, to_shape, &shapes[i], to_address,
                          &data)) {
      PyMem_Free(tensors);
      return NULL;
    }
    tensors[i] = (kiln_tensor){dtype, memory, shapes[i].rank, shapes[i].dims, data};
  }
  return tensors;
}

/* ---- The module */

static PyObject *version(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) { return string_from(kiln_version()); }

static PyObject *dtype_name(PyObject *Py_UNUSED(module), PyObject *args) {
  int dtype;
  if (!PyArg_ParseTuple(args, "i", &dtype)) return NULL;
  return Py_BuildValue("z", kiln_dtype_name(dtype));
}

static PyMethodDef functions[] = {{"version", version, METH_NOARGS}, {"dtype_name", dtype_name, METH_VARARGS}, {0}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tensorkiln._native", .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void);
PyMODINIT_FUNC PyInit__native(void) {
  PyMethodDef *parts[] = {options_functions,   engine_functions,      context_functions, verifier_functions,
                          refit_functions,     calibration_functions, format_functions,  plugin_functions,
                          partition_functions, network_functions,     dlpack_functions};
  PyObject *module = PyModule_Create(&definition);
  for (size_t i = 0; module && i < sizeof parts / sizeof *parts; i++)
    if (PyModule_AddFunctions(module, parts[i])) Py_CLEAR(module);
  return module;
}
