/* Plugins. */
#include "native.h"

#include "kiln_plugin.h"

static PyObject *plugin_load(PyObject *Py_UNUSED(module), PyObject *args) {
  const char *path;
  if (!PyArg_ParseTuple(args, "y", &path)) return NULL;
  return none_unless_failed(kiln_plugin_load(path));
}

PyMethodDef plugin_functions[] = {{"plugin_load", plugin_load, METH_VARARGS}, {0}};
