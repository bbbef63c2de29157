"""libetd's declarations, as etd.h has them."""

import ctypes
import enum
import functools
import os
from ctypes import POINTER, c_char_p, c_double, c_int, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

MAX_RANK = 16
NONE, BOOL, INT, DOUBLE, STRING, TENSOR, LIST = range(7)
ARG_DYNAMIC = 2
OPEN_STRICT, OPEN_NO_OPTIMISE = 1, 2
TOPIC_STATUS, TOPIC_BACKENDS, TOPIC_OPS = range(3)


class Status(enum.IntEnum):
    USAGE = 1
    IO = 2
    PROGRAM = 3
    UNSUPPORTED = 4
    INPUT = 5
    RANGE = 6
    MEMORY = 7
    LIMIT = 8
    DEVICE = 9
    STATE = 10
    CANCELLED = 11
    DEADLINE = 12
    REOPEN = 13
    DENIED = 14
    PROTOCOL = 15
    NOT_FOUND = 16
    CONFIG = 17
    INTERNAL = 18


class Error(Exception):
    """A failure that libetd reported. `code` is a Status, or a number that a later libetd added."""

    def __init__(self, code: int, text: str) -> None:
        super().__init__(code, text)
        self.code: int = next((status for status in Status if status == code), code)

    def __str__(self) -> str:
        return str(self.args[1])


class Failure(ctypes.Structure):
    _fields_ = [("code", c_int), ("text", ctypes.c_char * 2044)]


class Arg(ctypes.Structure):
    pass


Arg._fields_ = [
    ("type", c_int),
    ("flags", c_uint32),
    ("dtype", c_int),
    ("rank", c_int32),
    ("shape", c_int64 * MAX_RANK),
    ("data", c_void_p),
    ("integer", c_int64),
    ("real", c_double),
    ("count", c_size_t),
    ("items", POINTER(Arg)),
    ("reserved", c_uint64 * 4),
]


class OpenOptions(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("flags", c_uint32),
        ("threads", c_uint32),
        ("backend", c_char_p),
        ("data_paths", POINTER(c_char_p)),
        ("n_data_paths", c_size_t),
        ("data_fds", POINTER(c_int)),
        ("n_data_fds", c_size_t),
    ]


class MethodInfo(ctypes.Structure):
    _fields_ = [
        ("name", c_char_p),
        ("n_inputs", c_size_t),
        ("n_outputs", c_size_t),
        ("inputs", POINTER(Arg)),
        ("outputs", POINTER(Arg)),
    ]


class RunOptions(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("flags", c_uint32),
        ("timeout_ms", c_uint32),
        ("output_data", c_void_p),
        ("n_output_data", c_size_t),
    ]


class Result(ctypes.Structure):
    _fields_ = [("n_outputs", c_size_t), ("outputs", POINTER(Arg))]  # all that is read of it


# The parameters before the etd_error of each function that returns a status.
_FALLIBLE: dict[str, list[Any]] = {
    "etd_connect": [c_char_p, c_void_p],
    "etd_query": [c_void_p, c_int, c_void_p],
    "etd_open": [c_void_p, c_char_p, c_void_p, c_void_p],
    "etd_open_memory": [c_void_p, c_char_p, c_size_t, c_void_p, c_void_p],
    "etd_method_find": [c_void_p, c_char_p, c_void_p],
    "etd_inspect": [c_void_p, c_void_p],
    "etd_start": [c_void_p, c_char_p, c_void_p, c_size_t, c_void_p],
    "etd_finish": [c_void_p, c_void_p],
    "etd_reset": [c_void_p],
    "etd_save": [c_void_p, c_int],
    "etd_restore": [c_void_p, c_int],
}
_OTHERS: dict[str, tuple[Any, list[Any]]] = {
    "etd_disconnect": (None, [c_void_p]),
    "etd_close": (None, [c_void_p]),
    "etd_cancel": (None, [c_void_p]),
    "etd_poll_fd": (c_int, [c_void_p]),
    "etd_method_count": (c_size_t, [c_void_p]),
    "etd_method_at": (POINTER(MethodInfo), [c_void_p, c_size_t]),
    "etd_dtype_text": (c_char_p, [c_int]),
    "etd_arg_bytes": (c_size_t, [POINTER(Arg)]),
    "free": (None, [c_void_p]),
}


@functools.cache
def library() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(os.environ.get("ETD_LIBRARY", "libetd.so.1"), use_errno=True)
    except OSError as error:
        raise Error(Status.NOT_FOUND, f"{error}; install etd, or set ETD_LIBRARY to libetd's path") from None
    fallible = {name: (c_int, [*parameters, c_void_p]) for name, parameters in _FALLIBLE.items()}
    for name, (result, parameters) in (fallible | _OTHERS).items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, parameters
    return loaded


def call(name: str, *arguments: Any) -> None:
    failure = Failure()
    if code := getattr(library(), name)(*arguments, ctypes.byref(failure)):
        raise Error(code, failure.text.decode(errors="replace"))
