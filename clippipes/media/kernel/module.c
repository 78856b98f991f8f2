/* clippipes.media._kernel: checks every argument, and runs the scaler without the GIL. See _kernel.pyi. */
#include <Python.h>

#include "scale.h"

#define LONGEST_SIDE (1 << 24)

typedef struct {
    Scaler *scaler;
    Axis down, across;
    Layout layout;
} Plan;

static void free_plan(PyObject *capsule) {
    Plan *plan = PyCapsule_GetPointer(capsule, "plan");
    scaler_free(plan->scaler);
    PyMem_Free(plan);
}

static int parse_axis(PyObject *tuple, void *to) {
    Axis *a = to;
    if (!PyArg_ParseTuple(tuple, "iiiiiiip", &a->extent, &a->start, &a->length, &a->size, &a->first, &a->count,
                          &a->chroma_shift, &a->flip))
        return 0;
    if (0 < a->extent && a->extent <= LONGEST_SIDE && 0 <= a->start && 0 < a->length &&
        a->length <= a->extent - a->start && 0 < a->size && a->size <= LONGEST_SIDE && 0 <= a->first &&
        0 < a->count && a->count <= a->size - a->first && 0 <= a->chroma_shift && a->chroma_shift <= 2)
        return 1;
    PyErr_SetString(PyExc_ValueError, "the crop does not lie within the frame");
    return 0;
}

static PyObject *new_plan(PyObject *self, PyObject *args) {
    Plan plan;
    Layout *layout = &plan.layout;
    double red, blue;
    int full_range, portable;
    if (!PyArg_ParseTuple(args, "O&O&(iip)(ddp)p", parse_axis, &plan.down, parse_axis, &plan.across, &layout->bytes,
                          &layout->shift, &layout->interleaved, &red, &blue, &full_range, &portable))
        return NULL;
    if (layout->bytes < 1 || layout->bytes > 2 || layout->shift < 0 || layout->shift > 8)
        return PyErr_Format(PyExc_ValueError, "no such layout of samples");
    const Loops *loops = portable || !avx2_loops() ? &portable_loops : avx2_loops();
    Plan *kept = PyMem_Malloc(sizeof *kept);
    if (!kept || !(plan.scaler = scaler_new(plan.down, plan.across, *layout, red, blue, full_range, loops))) {
        PyMem_Free(kept);
        return PyErr_NoMemory();
    }
    *kept = plan;
    return PyCapsule_New(kept, "plan", free_plan);
}

static int holds_plane(const Plan *plan, int plane, Py_ssize_t length, Py_ssize_t stride) {
    Py_ssize_t rows = ((plan->down.extent - 1) >> (plane ? plan->down.chroma_shift : 0)) + 1;
    Py_ssize_t samples = ((plan->across.extent - 1) >> (plane ? plan->across.chroma_shift : 0)) + 1;
    Py_ssize_t row_bytes = samples * plan->layout.bytes * (plane && plan->layout.interleaved ? 2 : 1);
    return row_bytes <= stride && stride < INT32_MAX && (rows - 1) * stride + row_bytes <= length;
}

/* On success `buffer` is to be released. */
static int parse_target(const Plan *plan, PyObject *tuple, Py_buffer *buffer, Target *target) {
    PyObject *array;
    int top, left;
    if (!PyArg_ParseTuple(tuple, "iiO", &top, &left, &array) || PyObject_GetBuffer(array, buffer, PyBUF_STRIDED))
        return 0;
    const Py_ssize_t *shape = buffer->shape, *strides = buffer->strides;
    if (buffer->ndim == 3 && buffer->itemsize == 1 && shape[0] == 3 && 0 <= top && shape[1] <= plan->down.count - top &&
        0 <= left && shape[2] <= plan->across.count - left && (strides[2] == 1 || shape[2] == 1)) {
        *target = (Target){top, left, (int)shape[1], (int)shape[2], buffer->buf, strides[0], strides[1]};
        return 1;
    }
    PyBuffer_Release(buffer);
    PyErr_SetString(PyExc_ValueError, "the output does not fit");
    return 0;
}

static PyObject *run(const Plan *plan, const Plane planes[3], PyObject *list) {
    Py_ssize_t count = PyList_Size(list), held = 0;
    Py_buffer *buffers = PyMem_Calloc(count, sizeof *buffers);
    Target *targets = PyMem_Calloc(count, sizeof *targets);
    if (!buffers || !targets) PyErr_NoMemory();
    else
        for (PyObject *item; held < count && (item = PyList_GetItem(list, held)); held++)
            if (!parse_target(plan, item, buffers + held, targets + held)) break;
    if (!PyErr_Occurred()) {
        Py_BEGIN_ALLOW_THREADS
        scaler_run(plan->scaler, planes, targets, (int)count);
        Py_END_ALLOW_THREADS
    }
    while (held) PyBuffer_Release(buffers + --held);
    PyMem_Free(buffers), PyMem_Free(targets);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *paint(PyObject *self, PyObject *args) {
    PyObject *capsule, *targets, *result = NULL;
    Py_buffer yuv[3];
    Py_ssize_t strides[3];
    if (!PyArg_ParseTuple(args, "Oy*ny*ny*nO!", &capsule, yuv, strides, yuv + 1, strides + 1, yuv + 2, strides + 2,
                          &PyList_Type, &targets))
        return NULL;
    const Plan *plan = PyCapsule_GetPointer(capsule, "plan");
    if (plan) {
        Plane planes[3];
        int fits = 1;
        for (int n = 0; n < 3; n++) {
            fits = fits && holds_plane(plan, n, yuv[n].len, strides[n]);
            planes[n] = (Plane){yuv[n].buf, strides[n]};
        }
        result = fits ? run(plan, planes, targets) : PyErr_Format(PyExc_ValueError, "the planes do not fit");
    }
    for (int n = 0; n < 3; n++) PyBuffer_Release(yuv + n);
    return result;
}

static PyObject *split(PyObject *self, PyObject *args) {
    PyObject *packed, *planar;
    Py_buffer from, to;
    if (!PyArg_ParseTuple(args, "OO", &packed, &planar) || PyObject_GetBuffer(packed, &from, PyBUF_STRIDED_RO))
        return NULL;
    if (!PyObject_GetBuffer(planar, &to, PyBUF_STRIDED)) {
        if (from.ndim == 3 && from.itemsize == 1 && from.shape[2] == 3 && from.strides[1] == 3 && from.strides[2] == 1 &&
            to.ndim == 3 && to.itemsize == 1 && to.shape[0] == 3 && to.shape[1] == from.shape[0] &&
            to.shape[2] == from.shape[1] && to.strides[2] == 1) {
            const Loops *loops = avx2_loops() ? avx2_loops() : &portable_loops;
            Py_BEGIN_ALLOW_THREADS
            for (Py_ssize_t row = 0; row < from.shape[0]; row++)
                loops->split_row((const uint8_t *)from.buf + row * from.strides[0], from.shape[1],
                                 (uint8_t *)to.buf + row * to.strides[1], to.strides[0]);
            Py_END_ALLOW_THREADS
        } else PyErr_SetString(PyExc_ValueError, "the output does not fit");
        PyBuffer_Release(&to);
    }
    PyBuffer_Release(&from);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *has_avx2(PyObject *self, PyObject *unused) { return PyBool_FromLong(avx2_loops() != NULL); }

static PyMethodDef methods[] = {
    {"plan", new_plan, METH_VARARGS, NULL},
    {"paint", paint, METH_VARARGS, NULL},
    {"split", split, METH_VARARGS, NULL},
    {"has_avx2", has_avx2, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_kernel", NULL, 0, methods};

PyMODINIT_FUNC PyInit__kernel(void) {
    PyObject *created = PyModule_Create(&module);
#ifdef Py_GIL_DISABLED
    /* The module has no state, and a plan serves one thread. Without this, importing it turns the GIL on. */
    if (created) PyUnstable_Module_SetGIL(created, Py_MOD_GIL_NOT_USED);
#endif
    return created;
}
