/* Reading and making DLPack capsules. The structures restate that protocol's binary layout, because distributions ship
 * headers from before version 1.0. */
#include "native.h"

#include <stdlib.h>

enum { DEVICE_CUDA = 2, FLAG_READ_ONLY = 1 };

typedef struct {
  void *data;
  int32_t device_type, device_id, rank;
  uint8_t type_code, bits;
  uint16_t lanes;
  int64_t *dims, *strides; /* strides count elements; NULL means row-major */
  uint64_t byte_offset;
} dl_tensor;

typedef struct dl_legacy {
  dl_tensor tensor;
  void *manager;
  void (*deleter)(struct dl_legacy *self);
} dl_legacy;

typedef struct dl_versioned {
  uint32_t major, minor;
  void *manager;
  void (*deleter)(struct dl_versioned *self);
  uint64_t flags;
  dl_tensor tensor;
} dl_versioned;

static const char legacy_name[] = "dltensor", versioned_name[] = "dltensor_versioned";

/* Leaves the capsule unconsumed: holding it keeps the memory alive, and its own destructor releases it. */
static PyObject *dlpack_read(PyObject *Py_UNUSED(module), PyObject *capsule) {
  const dl_tensor *tensor;
  int read_only = 0;
  if (PyCapsule_IsValid(capsule, versioned_name)) {
    const dl_versioned *managed = PyCapsule_GetPointer(capsule, versioned_name);
    if (managed->major != 1) return PyErr_Format(PyExc_BufferError, "DLPack %u is not supported", managed->major);
    tensor = &managed->tensor;
    read_only = managed->flags & FLAG_READ_ONLY;
  } else {
    const dl_legacy *managed = PyCapsule_GetPointer(capsule, legacy_name);
    if (!managed) return NULL;
    tensor = &managed->tensor;
  }
  PyObject *strides = tensor->strides ? tuple_from(tensor->strides, tensor->rank) : Py_NewRef(Py_None);
  return Py_BuildValue("K(iii)NNN", (unsigned long long)(uintptr_t)tensor->data + tensor->byte_offset,
                       tensor->type_code, tensor->bits, tensor->lanes, tuple_from(tensor->dims, tensor->rank), strides,
                       PyBool_FromLong(read_only));
}

/* One allocation serves either version; each one's `manager` points back at it. */
typedef struct {
  dl_legacy legacy;
  dl_versioned versioned;
  shape shape;
  int64_t strides[MAX_AXES];
  PyObject *owner;
} exported;

/* A consumer may call this from any thread, even after the interpreter has ended. */
static void exported_destroy(exported *self) {
  if (Py_IsInitialized()) {
    PyGILState_STATE gil = PyGILState_Ensure();
    Py_DECREF(self->owner);
    PyGILState_Release(gil);
  }
  free(self);
}

static void delete_legacy(dl_legacy *managed) { exported_destroy(managed->manager); }
static void delete_versioned(dl_versioned *managed) { exported_destroy(managed->manager); }

/* A consumer renames the capsule, and then calls the deleter itself. */
static void destroy_unless_consumed(PyObject *capsule) {
  if (PyCapsule_IsValid(capsule, legacy_name)) delete_legacy(PyCapsule_GetPointer(capsule, legacy_name));
  else if (PyCapsule_IsValid(capsule, versioned_name)) delete_versioned(PyCapsule_GetPointer(capsule, versioned_name));
}

static PyObject *dlpack_create(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *owner;
  shape given;
  int is_versioned;
  dl_tensor tensor = {.device_type = DEVICE_CUDA};
  if (!PyArg_ParseTuple(args, "OO&i(bbH)O&p", &owner, to_address, &tensor.data, &tensor.device_id, &tensor.type_code,
                        &tensor.bits, &tensor.lanes, to_shape, &given, &is_versioned))
    return NULL;
  exported *self = malloc(sizeof *self);
  if (!self) return PyErr_NoMemory();
  tensor.rank = given.rank;
  tensor.dims = self->shape.dims;
  tensor.strides = self->strides;
  *self = (exported){.legacy = {tensor, self, delete_legacy},
                     .versioned = {1, 1, self, delete_versioned, 0, tensor},
                     .shape = given,
                     .owner = Py_NewRef(owner)};
  int64_t stride = 1;
  for (int i = given.rank - 1; i >= 0; i--) {
    self->strides[i] = stride;
    stride *= given.dims[i];
  }
  PyObject *capsule = is_versioned ? PyCapsule_New(&self->versioned, versioned_name, destroy_unless_consumed)
                                   : PyCapsule_New(&self->legacy, legacy_name, destroy_unless_consumed);
  if (!capsule) exported_destroy(self);
  return capsule;
}

PyMethodDef dlpack_functions[] = {
    {"dlpack_read", dlpack_read, METH_O},
    {"dlpack_create", dlpack_create, METH_VARARGS},
    {0},
};
