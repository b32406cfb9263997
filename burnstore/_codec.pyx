# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
# cython: initializedcheck=False, auto_pickle=False, autotestdict=False
"""The loops of burnstore. Kernels see buffers and type names, never paths or options."""

cimport cython
from cpython.buffer cimport (
    PyBUF_SIMPLE,
    PyBUF_WRITABLE,
    PyBuffer_FillInfo,
    PyBuffer_Release,
    PyObject_GetBuffer,
)
from cpython.bytes cimport PyBytes_AsString, PyBytes_FromStringAndSize
from cpython.dict cimport PyDict_Next
from cpython.object cimport PyObject, PyTypeObject
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.math cimport NAN, isfinite, isinf
from libc.stdint cimport (
    INT64_MAX,
    SIZE_MAX,
    UINT32_MAX,
    UINT64_MAX,
    int8_t,
    int16_t,
    int32_t,
    int64_t,
    uint8_t,
    uint16_t,
    uint32_t,
    uint64_t,
)
from libc.stdlib cimport free, malloc, realloc
from libc.string cimport memcmp, memcpy, memset, strlen

include "_kernels/buffers.pyx"
include "_kernels/files.pyx"
include "_kernels/elements.pyx"
include "_kernels/casts.pyx"
include "_kernels/transpose.pyx"
include "_kernels/products.pyx"
include "_kernels/compare.pyx"
include "_kernels/dequantize.pyx"
include "_kernels/quantize.pyx"
include "_kernels/inflate.pyx"
include "_kernels/deflate.pyx"
include "_kernels/msgpack_numbers.pyx"
include "_kernels/json_numbers.pyx"
include "_kernels/varints.pyx"
include "_kernels/numbers.pyx"
include "_kernels/cursor.pyx"
include "_kernels/tree.pyx"
include "_kernels/msgpack_scanner.pyx"
include "_kernels/json_scanner.pyx"
include "_kernels/cbor_scanner.pyx"
include "_kernels/snapshots.pyx"
include "_kernels/gather.pyx"
include "_kernels/nesting.pyx"
include "_kernels/placing.pyx"
include "_kernels/writers.pyx"
include "_kernels/bincode_scanner.pyx"
