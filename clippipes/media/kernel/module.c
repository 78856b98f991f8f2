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

static PyObject *paint(PyObject *self, PyObject *args) {
    PyObject *capsule, *array, *result = NULL;
    Py_buffer yuv[3], out = {0};
    Py_ssize_t strides[3];
    if (!PyArg_ParseTuple(args, "Oy*ny*ny*nO", &capsule, yuv, strides, yuv + 1, strides + 1, yuv + 2, strides + 2,
                          &array))
        return NULL;
    const Plan *plan = PyCapsule_GetPointer(capsule, "plan");
    if (plan && PyObject_GetBuffer(array, &out, PyBUF_STRIDED) == 0) {
        int fits = out.ndim == 3 && out.itemsize == 1 && out.shape[0] == 3 && out.shape[1] == plan->down.count &&
                   out.shape[2] == plan->across.count && (out.strides[2] == 1 || out.shape[2] == 1);
        Plane planes[3];
        for (int n = 0; n < 3; n++) {
            fits = fits && holds_plane(plan, n, yuv[n].len, strides[n]);
            planes[n] = (Plane){yuv[n].buf, strides[n]};
        }
        if (fits) {
            Py_BEGIN_ALLOW_THREADS
            scaler_run(plan->scaler, planes, out.buf, out.strides[0], out.strides[1]);
            Py_END_ALLOW_THREADS
        }
        result = fits ? Py_NewRef(Py_None) : PyErr_Format(PyExc_ValueError, "the planes or the output do not fit");
        PyBuffer_Release(&out);
    }
    for (int n = 0; n < 3; n++) PyBuffer_Release(yuv + n);
    return result;
}

static PyObject *has_avx2(PyObject *self, PyObject *unused) { return PyBool_FromLong(avx2_loops() != NULL); }

static PyMethodDef methods[] = {
    {"plan", new_plan, METH_VARARGS, NULL},
    {"paint", paint, METH_VARARGS, NULL},
    {"has_avx2", has_avx2, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_kernel", NULL, 0, methods};

PyMODINIT_FUNC PyInit__kernel(void) { return PyModule_Create(&module); }
