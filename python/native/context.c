/* Execution contexts. The Python class holds a lock around every use of one. */
#include "native.h"

static PyObject *context_create(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_engine *engine;
  if (!PyArg_ParseTuple(args, "O&", to_engine, &engine)) return NULL;
  kiln_context *context;
  kiln_status status;
  WITHOUT_GIL(status = kiln_context_create(engine, &context));
  return failed(status) ? NULL : handle_create(HANDLE_CONTEXT, context, PyTuple_GetItem(args, 0));
}

static PyObject *context_set_stream(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_context *context;
  void *stream;
  if (!PyArg_ParseTuple(args, "O&O&", to_context, &context, to_address, &stream)) return NULL;
  kiln_status status;
  WITHOUT_GIL(status = kiln_context_set_stream(context, stream));
  return none_unless_failed(status);
}

static PyObject *context_set_profile(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_context *context;
  int profile;
  if (!PyArg_ParseTuple(args, "O&i", to_context, &context, &profile)) return NULL;
  return none_unless_failed(kiln_context_set_profile(context, profile));
}

static PyObject *context_set_input(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_context *context;
  int index, dtype, memory;
  shape given;
  void *data;
  if (!PyArg_ParseTuple(args, "O&iiiO&O&", to_context, &context, &index, &dtype, &memory, to_shape, &given, to_address,
                        &data))
    return NULL;
  kiln_tensor tensor = {dtype, memory, given.rank, given.dims, data};
  return none_unless_failed(kiln_context_set_input(context, index, &tensor));
}

static PyObject *context_set_output(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_context *context;
  int index, memory;
  void *data;
  Py_ssize_t capacity_bytes;
  if (!PyArg_ParseTuple(args, "O&iO&ni", to_context, &context, &index, to_address, &data, &capacity_bytes, &memory))
    return NULL;
  return none_unless_failed(kiln_context_set_output(context, index, data, (size_t)capacity_bytes, memory));
}

static PyObject *context_output(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_context *context;
  int index;
  kiln_tensor tensor;
  if (!PyArg_ParseTuple(args, "O&i", to_context, &context, &index)) return NULL;
  return failed(kiln_context_output(context, index, &tensor)) ? NULL : tensor_to_tuple(&tensor);
}

static PyObject *context_scratch_bytes(PyObject *Py_UNUSED(module), PyObject *handle) {
  kiln_context *context;
  return to_context(handle, &context) ? PyLong_FromSize_t(kiln_context_scratch_bytes(context)) : NULL;
}

static PyObject *context_set_scratch(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_context *context;
  void *address;
  Py_ssize_t bytes;
  if (!PyArg_ParseTuple(args, "O&O&n", to_context, &context, to_address, &address, &bytes)) return NULL;
  kiln_status status;
  WITHOUT_GIL(status = kiln_context_set_scratch(context, address, (size_t)bytes));
  return none_unless_failed(status);
}

static PyObject *call_without_gil(PyObject *handle, kiln_status (*function)(kiln_context *)) {
  kiln_context *context;
  if (!to_context(handle, &context)) return NULL;
  kiln_status status;
  WITHOUT_GIL(status = function(context));
  return none_unless_failed(status);
}

static PyObject *context_bind(PyObject *Py_UNUSED(module), PyObject *handle) {
  return call_without_gil(handle, kiln_context_bind);
}

static PyObject *context_enqueue(PyObject *Py_UNUSED(module), PyObject *handle) {
  return call_without_gil(handle, kiln_context_enqueue);
}

static PyObject *context_wait(PyObject *Py_UNUSED(module), PyObject *handle) {
  return call_without_gil(handle, kiln_context_wait);
}

static PyObject *context_time(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_context *context;
  int count;
  void *milliseconds;
  if (!PyArg_ParseTuple(args, "O&iO&", to_context, &context, &count, to_address, &milliseconds)) return NULL;
  kiln_status status;
  WITHOUT_GIL(status = kiln_context_time(context, count, milliseconds));
  return none_unless_failed(status);
}

static PyObject *context_time_groups(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_context *context;
  int count, format;
  if (!PyArg_ParseTuple(args, "O&ii", to_context, &context, &count, &format)) return NULL;
  char *text = NULL;
  kiln_status status;
  WITHOUT_GIL(status = kiln_context_time_groups(context, count, format, &text));
  return text_unless_failed(status, text);
}

static PyObject *context_export_shapes(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_context *context;
  kiln_options *options;
  if (!PyArg_ParseTuple(args, "O&O&", to_context, &context, to_options, &options)) return NULL;
  return none_unless_failed(kiln_context_export_shapes(context, options));
}

PyMethodDef context_functions[] = {
    {"context_create", context_create, METH_VARARGS},
    {"context_set_stream", context_set_stream, METH_VARARGS},
    {"context_set_profile", context_set_profile, METH_VARARGS},
    {"context_set_input", context_set_input, METH_VARARGS},
    {"context_set_output", context_set_output, METH_VARARGS},
    {"context_output", context_output, METH_VARARGS},
    {"context_scratch_bytes", context_scratch_bytes, METH_O},
    {"context_set_scratch", context_set_scratch, METH_VARARGS},
    {"context_bind", context_bind, METH_O},
    {"context_enqueue", context_enqueue, METH_O},
    {"context_wait", context_wait, METH_O},
    {"context_time", context_time, METH_VARARGS},
    {"context_time_groups", context_time_groups, METH_VARARGS},
    {"context_export_shapes", context_export_shapes, METH_VARARGS},
    {0},
};
