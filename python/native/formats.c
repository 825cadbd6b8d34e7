/* IO formats. */
#include "native.h"

static PyObject *io_layout_name(PyObject *Py_UNUSED(module), PyObject *args) {
  int layout;
  return PyArg_ParseTuple(args, "i", &layout) ? Py_BuildValue("z", kiln_io_layout_name(layout)) : NULL;
}

static PyObject *options_set_io_format(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_options *options;
  int side, dtype, layout;
  const char *name;
  if (!PyArg_ParseTuple(args, "O&izii", to_options, &options, &side, &name, &dtype, &layout)) return NULL;
  return none_unless_failed(kiln_options_set_io_format(options, side, name, dtype, layout));
}

static PyObject *options_set_normalization(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_options *options;
  const char *input;
  int count;
  void *scale, *offset;
  if (!PyArg_ParseTuple(args, "O&siO&O&", to_options, &options, &input, &count, to_address, &scale, to_address,
                        &offset))
    return NULL;
  return none_unless_failed(kiln_options_set_normalization(options, input, count, scale, offset));
}

static PyObject *engine_io_format(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_engine *engine;
  int side, index;
  kiln_io_layout layout;
  float scale;
  kiln_tensor model;
  if (!PyArg_ParseTuple(args, "O&ii", to_engine, &engine, &side, &index) ||
      failed(kiln_engine_io_format(engine, side, index, &layout, &scale, &model)))
    return NULL;
  return Py_BuildValue("ifN", layout, scale, tensor_to_tuple(&model));
}

static PyObject *engine_convert(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_engine *engine;
  int packs, side, index, dtype;
  shape given;
  kiln_tensor from = {0}, to = {0};
  if (!PyArg_ParseTuple(args, "O&pii(iO&O&)O&", to_engine, &engine, &packs, &side, &index, &dtype, to_shape, &given,
                        to_address, &from.data, to_address, &to.data))
    return NULL;
  from = (kiln_tensor){dtype, KILN_MEMORY_HOST, given.rank, given.dims, from.data};
  int64_t dims[KILN_MOST_AXES];
  kiln_status status;
  WITHOUT_GIL(status = (packs ? kiln_engine_pack : kiln_engine_unpack)(engine, side, index, &from, &to, dims));
  return failed(status) ? NULL : tensor_to_tuple(&to);
}

PyMethodDef format_functions[] = {
    {"io_layout_name", io_layout_name, METH_VARARGS},
    {"options_set_io_format", options_set_io_format, METH_VARARGS},
    {"options_set_normalization", options_set_normalization, METH_VARARGS},
    {"engine_io_format", engine_io_format, METH_VARARGS},
    {"engine_convert", engine_convert, METH_VARARGS},
    {0},
};
