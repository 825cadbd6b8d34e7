/* Networks. A node crosses as (op_type, inputs, outputs, attributes, name, domain), and an attribute as (name, holds,
 * value): a tuple of numbers or strings, a tensor's tuple, a network or None. The GIL is held throughout, which is what
 * keeps threads apart. */
#include "native.h"

#include <stdbool.h>

static PyObject *network_unless_failed(kiln_status status, kiln_network *network) {
  return failed(status) ? NULL : handle_create(HANDLE_NETWORK, network, Py_None);
}

static PyObject *network_create(PyObject *Py_UNUSED(module), PyObject *args) {
  int opset;
  kiln_network *network = NULL;
  if (!PyArg_ParseTuple(args, "i", &opset)) return NULL;
  kiln_status status = kiln_network_create(opset, &network);
  return network_unless_failed(status, network);
}

static PyObject *network_read(PyObject *Py_UNUSED(module), PyObject *args) {
  const char *path;
  kiln_network *network = NULL;
  if (!PyArg_ParseTuple(args, "y", &path)) return NULL;
  kiln_status status;
  WITHOUT_GIL(status = kiln_network_read(path, &network));
  return network_unless_failed(status, network);
}

static PyObject *network_read_from_memory(PyObject *Py_UNUSED(module), PyObject *args) {
  const char *model, *folder = NULL;
  Py_ssize_t bytes;
  kiln_network *network = NULL;
  if (!PyArg_ParseTuple(args, "y#|y", &model, &bytes, &folder)) return NULL;
  kiln_status status;
  WITHOUT_GIL(status = kiln_network_read_from_memory(model, (size_t)bytes, folder, &network));
  return network_unless_failed(status, network);
}

static PyObject *network_copy(PyObject *Py_UNUSED(module), PyObject *handle) {
  kiln_network *network, *copy = NULL;
  if (!to_network(handle, &network)) return NULL;
  kiln_status status = kiln_network_copy(network, &copy);
  return network_unless_failed(status, copy);
}

static PyObject *network_opset(PyObject *Py_UNUSED(module), PyObject *handle) {
  kiln_network *network;
  return to_network(handle, &network) ? PyLong_FromLong(kiln_network_opset(network)) : NULL;
}

static PyObject *network_check(PyObject *Py_UNUSED(module), PyObject *handle) {
  kiln_network *network;
  return to_network(handle, &network) ? none_unless_failed(kiln_network_check(network)) : NULL;
}

static PyObject *network_count(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_network *network;
  int list;
  if (!PyArg_ParseTuple(args, "O&i", to_network, &network, &list)) return NULL;
  return PyLong_FromLong(kiln_network_count(network, list));
}

static PyObject *network_name(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_network *network;
  int list, index;
  if (!PyArg_ParseTuple(args, "O&ii", to_network, &network, &list, &index)) return NULL;
  const char *name = kiln_network_name(network, list, index);
  return string_from(name ? name : "");
}

/* ---- Tuples and arrays */

static PyObject *item_from(kiln_holds holds, const void *values, int index) {
  if (holds == KILN_HOLDS_FLOAT || holds == KILN_HOLDS_FLOATS)
    return PyFloat_FromDouble(((const float *)values)[index]);
  if (holds == KILN_HOLDS_INT || holds == KILN_HOLDS_INTS) return PyLong_FromLongLong(((const int64_t *)values)[index]);
  return string_from(((const char *const *)values)[index]);
}

static PyObject *items_from(kiln_holds holds, const void *values, int count) {
  PyObject *tuple = PyTuple_New(count);
  for (int i = 0; tuple && i < count; i++) {
    PyObject *item = item_from(holds, values, i);
    if (!item || PyTuple_SetItem(tuple, i, item)) Py_CLEAR(tuple);
  }
  return tuple;
}

/* Memory that lasts as long as the list `keep`; NULL with an exception set. */
static void *scratch(PyObject *keep, size_t bytes) {
  PyObject *block = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)bytes + 1);
  void *memory = block && !PyList_Append(keep, block) ? PyByteArray_AsString(block) : NULL;
  Py_XDECREF(block);
  return memory;
}

/* The strings stay those of the tuple. */
static const void *to_items(PyObject *keep, kiln_holds holds, PyObject *tuple, int *out_count) {
  *out_count = (int)PyTuple_Size(tuple);
  void *values = PyErr_Occurred() ? NULL : scratch(keep, (size_t)*out_count * sizeof(int64_t));
  for (int i = 0; values && i < *out_count; i++) {
    PyObject *item = PyTuple_GetItem(tuple, i);
    bool floats = holds == KILN_HOLDS_FLOAT || holds == KILN_HOLDS_FLOATS,
         ints = holds == KILN_HOLDS_INT || holds == KILN_HOLDS_INTS;
    if (!(floats ? PyArg_Parse(item, "f", (float *)values + i)
          : ints ? PyArg_Parse(item, "L", (long long *)values + i)
                 : PyArg_Parse(item, "s", (const char **)values + i)))
      return NULL;
  }
  return values;
}

static const kiln_tensor *to_tensor(PyObject *keep, PyObject *tuple) {
  struct {
    kiln_tensor tensor;
    shape given;
  } *held = scratch(keep, sizeof *held);
  int dtype;
  void *data;
  if (!held || !PyArg_ParseTuple(tuple, "iO&O&", &dtype, to_shape, &held->given, to_address, &data)) return NULL;
  held->tensor = (kiln_tensor){dtype, KILN_MEMORY_HOST, held->given.rank, held->given.dims, data};
  return &held->tensor;
}

/* Ends `keep`. */
static PyObject *finish(PyObject *keep, kiln_status status) {
  Py_XDECREF(keep);
  return none_unless_failed(status);
}

/* ---- Tensors */

static PyObject *network_set_input(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_network *network;
  int index, dtype, count;
  const char *name;
  shape given;
  PyObject *names;
  if (!PyArg_ParseTuple(args, "O&isiO&O", to_network, &network, &index, &name, &dtype, to_shape, &given, &names))
    return NULL;
  PyObject *keep = PyList_New(0);
  const char *const *axis_names = keep ? to_items(keep, KILN_HOLDS_STRINGS, names, &count) : NULL;
  return finish(keep, !axis_names ? KILN_OK
                                  : kiln_network_set_input(network, index, name, dtype, given.rank, given.dims,
                                                           count == given.rank ? axis_names : NULL));
}

static PyObject *network_input(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_network *network;
  int index;
  kiln_tensor type;
  const char *const *names;
  if (!PyArg_ParseTuple(args, "O&i", to_network, &network, &index) ||
      failed(kiln_network_input(network, index, &type, &names)))
    return NULL;
  return Py_BuildValue("NN", tensor_to_tuple(&type),
                       items_from(KILN_HOLDS_STRINGS, names, type.rank < 0 ? 0 : type.rank));
}

static PyObject *network_set_constant(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_network *network;
  const char *name;
  PyObject *tuple;
  if (!PyArg_ParseTuple(args, "O&sO", to_network, &network, &name, &tuple)) return NULL;
  PyObject *keep = PyList_New(0);
  const kiln_tensor *tensor = keep ? to_tensor(keep, tuple) : NULL;
  return finish(keep, tensor ? kiln_network_set_constant(network, name, tensor) : KILN_OK);
}

static PyObject *network_mark_output(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_network *network;
  const char *name;
  int marked;
  if (!PyArg_ParseTuple(args, "O&sp", to_network, &network, &name, &marked)) return NULL;
  return none_unless_failed((marked ? kiln_network_mark_output : kiln_network_unmark_output)(network, name));
}

static PyObject *network_rename(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_network *network;
  const char *name, *new_name;
  if (!PyArg_ParseTuple(args, "O&ss", to_network, &network, &name, &new_name)) return NULL;
  return none_unless_failed(kiln_network_rename(network, name, new_name));
}

static PyObject *network_tensor(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_network *network;
  const char *name;
  kiln_tensor tensor;
  if (!PyArg_ParseTuple(args, "O&s", to_network, &network, &name)) return NULL;
  return failed(kiln_network_tensor(network, name, &tensor)) ? NULL : tensor_to_tuple(&tensor);
}

/* ---- Nodes */

static bool to_attribute(PyObject *keep, PyObject *tuple, kiln_network_attribute *out) {
  int holds;
  PyObject *value;
  *out = (kiln_network_attribute){0};
  if (!PyArg_ParseTuple(tuple, "siO", &out->name, &holds, &value)) return false;
  out->holds = holds;
  if (holds == KILN_HOLDS_TENSOR) out->values = to_tensor(keep, value);
  else if (holds == KILN_HOLDS_GRAPH) to_network(value, (void *)&out->values);
  else if (holds != KILN_HOLDS_OPAQUE) out->values = to_items(keep, holds, value, &out->count);
  return !PyErr_Occurred();
}

static bool to_node(PyObject *keep, PyObject *tuple, kiln_network_node *out) {
  PyObject *inputs, *outputs, *given;
  if (!PyArg_ParseTuple(tuple, "sOOO!ss", &out->op_type, &inputs, &outputs, &PyTuple_Type, &given, &out->name,
                        &out->domain))
    return false;
  out->inputs = to_items(keep, KILN_HOLDS_STRINGS, inputs, &out->input_count);
  out->outputs = out->inputs ? to_items(keep, KILN_HOLDS_STRINGS, outputs, &out->output_count) : NULL;
  out->attribute_count = (int)PyTuple_Size(given);
  kiln_network_attribute *attributes =
      out->outputs ? scratch(keep, (size_t)out->attribute_count * sizeof *attributes) : NULL;
  out->attributes = attributes;
  for (int i = 0; attributes && i < out->attribute_count; i++)
    if (!to_attribute(keep, PyTuple_GetItem(given, i), &attributes[i])) return false;
  return attributes;
}

static PyObject *network_set_node(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_network *network;
  int index;
  PyObject *tuple;
  kiln_network_node node;
  if (!PyArg_ParseTuple(args, "O&iO", to_network, &network, &index, &tuple)) return NULL;
  PyObject *keep = PyList_New(0);
  return finish(keep, keep && to_node(keep, tuple, &node) ? kiln_network_set_node(network, index, &node) : KILN_OK);
}

static PyObject *attribute_from(const kiln_network_attribute *attribute) {
  PyObject *value = attribute->holds == KILN_HOLDS_TENSOR
                        ? tensor_to_tuple(attribute->values)
                        : items_from(attribute->holds, attribute->values, attribute->count);
  return Py_BuildValue("NiN", string_from(attribute->name), attribute->holds, value);
}

static PyObject *network_get_node(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_network *network;
  int index;
  kiln_network_node node;
  if (!PyArg_ParseTuple(args, "O&i", to_network, &network, &index) ||
      failed(kiln_network_get_node(network, index, &node)))
    return NULL;
  PyObject *attributes = PyTuple_New(node.attribute_count);
  for (int i = 0; attributes && i < node.attribute_count; i++) {
    PyObject *item = attribute_from(&node.attributes[i]);
    if (!item || PyTuple_SetItem(attributes, i, item)) Py_CLEAR(attributes);
  }
  return Py_BuildValue("NNNNNN", string_from(node.op_type),
                       items_from(KILN_HOLDS_STRINGS, node.inputs, node.input_count),
                       items_from(KILN_HOLDS_STRINGS, node.outputs, node.output_count), attributes,
                       string_from(node.name), string_from(node.domain));
}

static PyObject *network_remove_node(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_network *network;
  int index;
  if (!PyArg_ParseTuple(args, "O&i", to_network, &network, &index)) return NULL;
  return none_unless_failed(kiln_network_remove_node(network, index));
}

PyMethodDef network_functions[] = {
    {"network_create", network_create, METH_VARARGS},
    {"network_read", network_read, METH_VARARGS},
    {"network_read_from_memory", network_read_from_memory, METH_VARARGS},
    {"network_copy", network_copy, METH_O},
    {"network_opset", network_opset, METH_O},
    {"network_check", network_check, METH_O},
    {"network_count", network_count, METH_VARARGS},
    {"network_name", network_name, METH_VARARGS},
    {"network_set_input", network_set_input, METH_VARARGS},
    {"network_input", network_input, METH_VARARGS},
    {"network_set_constant", network_set_constant, METH_VARARGS},
    {"network_mark_output", network_mark_output, METH_VARARGS},
    {"network_rename", network_rename, METH_VARARGS},
    {"network_tensor", network_tensor, METH_VARARGS},
    {"network_set_node", network_set_node, METH_VARARGS},
    {"network_get_node", network_get_node, METH_VARARGS},
    {"network_remove_node", network_remove_node, METH_VARARGS},
    {0},
};
