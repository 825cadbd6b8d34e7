/* kiln_partition.h. */
#include "kiln_partition.h"
#include "native.h"

static const char handle_name[] = "kiln_partition";

static void destroy(PyObject *capsule) { kiln_partition_destroy(PyCapsule_GetPointer(capsule, handle_name)); }

static int to_partition(PyObject *object, void *out_partition) {
  *(void **)out_partition = PyCapsule_GetPointer(object, handle_name);
  return !PyErr_Occurred();
}

static PyObject *handle_unless_failed(kiln_status status, kiln_partition *partition) {
  PyObject *capsule = failed(status) ? NULL : PyCapsule_New(partition, handle_name, destroy);
  if (!capsule) kiln_partition_destroy(partition);
  return capsule;
}

static PyObject *partition_create(PyObject *Py_UNUSED(module), PyObject *args) {
  const char *path;
  if (!PyArg_ParseTuple(args, "y", &path)) return NULL;
  kiln_partition *partition;
  kiln_status status;
  WITHOUT_GIL(status = kiln_partition_create(path, &partition));
  return handle_unless_failed(status, partition);
}

static PyObject *partition_create_from_memory(PyObject *Py_UNUSED(module), PyObject *args) {
  const char *model, *folder = NULL;
  Py_ssize_t bytes;
  if (!PyArg_ParseTuple(args, "y#|y", &model, &bytes, &folder)) return NULL;
  kiln_partition *partition;
  kiln_status status;
  WITHOUT_GIL(status = kiln_partition_create_from_memory(model, (size_t)bytes, folder, &partition));
  return handle_unless_failed(status, partition);
}

/* From a list of strings, which it borrows; NULL for None. Release it with PyMem_Free. */
static const char **strings_from(PyObject *list) {
  Py_ssize_t count = list == Py_None ? -1 : PyList_Size(list);
  if (count < 0) return NULL;
  const char **strings = PyMem_Calloc((size_t)count + 1, sizeof *strings);
  if (!strings) PyErr_NoMemory();
  for (Py_ssize_t i = 0; strings && i < count && !PyErr_Occurred(); i++)
    strings[i] = PyUnicode_AsUTF8AndSize(PyList_GetItem(list, i), NULL);
  return strings;
}

static PyObject *partition_split(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_partition *partition;
  PyObject *allow_list, *deny_list;
  int min_size;
  if (!PyArg_ParseTuple(args, "O&OOi", to_partition, &partition, &allow_list, &deny_list, &min_size)) return NULL;
  const char **allow = strings_from(allow_list), **deny = PyErr_Occurred() ? NULL : strings_from(deny_list);
  kiln_status status = KILN_OK;
  if (!PyErr_Occurred()) WITHOUT_GIL(status = kiln_partition_split(partition, allow, deny, min_size));
  PyMem_Free(allow);
  PyMem_Free(deny);
  return none_unless_failed(status);
}

static PyObject *partition_serialize(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_partition *partition;
  int index;
  if (!PyArg_ParseTuple(args, "O&i", to_partition, &partition, &index)) return NULL;
  void *model;
  size_t bytes;
  kiln_status status;
  WITHOUT_GIL(status = kiln_partition_serialize(partition, index, &model, &bytes));
  PyObject *result = failed(status) ? NULL : PyBytes_FromStringAndSize(model, (Py_ssize_t)bytes);
  kiln_free(model);
  return result;
}

static PyObject *partition_write(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_partition *partition;
  const char *folder;
  if (!PyArg_ParseTuple(args, "O&y", to_partition, &partition, &folder)) return NULL;
  kiln_status status;
  WITHOUT_GIL(status = kiln_partition_write(partition, folder));
  return none_unless_failed(status);
}

static PyObject *partition_describe(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_partition *partition;
  int format;
  if (!PyArg_ParseTuple(args, "O&i", to_partition, &partition, &format)) return NULL;
  char *text = NULL;
  kiln_status status = kiln_partition_describe(partition, format, &text);
  return text_unless_failed(status, text);
}

/* The three arrays hold C ints. */
static PyObject *find_regions(PyObject *Py_UNUSED(module), PyObject *args) {
  int node_count, edge_count, min_size;
  void *kinds, *edges, *regions;
  if (!PyArg_ParseTuple(args, "iO&iO&iO&", &node_count, to_address, &kinds, &edge_count, to_address, &edges, &min_size,
                        to_address, &regions))
    return NULL;
  kiln_status status;
  WITHOUT_GIL(status = kiln_find_regions(node_count, kinds, edge_count, edges, min_size, regions, NULL));
  return none_unless_failed(status);
}

PyMethodDef partition_functions[] = {
    {"partition_create", partition_create, METH_VARARGS},
    {"partition_create_from_memory", partition_create_from_memory, METH_VARARGS},
    {"partition_split", partition_split, METH_VARARGS},
    {"partition_serialize", partition_serialize, METH_VARARGS},
    {"partition_write", partition_write, METH_VARARGS},
    {"partition_describe", partition_describe, METH_VARARGS},
    {"find_regions", find_regions, METH_VARARGS},
    {0},
};
