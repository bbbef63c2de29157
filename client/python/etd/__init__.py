"""Run ExecuTorch programs in the etd daemon, with NumPy arrays in and out.

    with etd.open("model.pte") as model:
        (logits,) = model.run(picture)

This loads libetd.so.1, or the file that ETD_LIBRARY names.
"""

import builtins
import ctypes
import json
import math
import os
import select
import tempfile
import threading
import weakref
from collections.abc import Sequence
from ctypes import POINTER, byref, c_void_p
from typing import Any, NamedTuple

from . import _library as c
from . import _values
from ._library import Error, Status
from ._values import Slot

__all__ = ["Client", "Context", "Error", "Method", "Slot", "Status", "open"]

Path = str | os.PathLike[str]


class Method(NamedTuple):
    inputs: list[Slot]
    outputs: list[Slot]


def _json_from(function: str, *arguments: Any) -> Any:
    text = c_void_p()
    c.call(function, *arguments, byref(text))
    try:
        return json.loads(ctypes.string_at(text).decode(errors="replace"))
    finally:
        c.library().free(text)


class _Handle:
    def __init__(self, pointer: c_void_p, release: Any) -> None:
        self._pointer, self._release = pointer, weakref.finalize(self, release, pointer)
        self._release.atexit = False  # another thread may still be using it
        self._lock = threading.RLock()

    @property
    def _live(self) -> c_void_p:
        if not self._release.alive:
            raise Error(Status.USAGE, f"the {type(self).__name__.lower()} is closed")
        return self._pointer

    def close(self) -> None:
        with self._lock:
            self._release()

    def __exit__(self, *_: object) -> None:
        self.close()


class Context(_Handle):
    """An open program, with state of its own. Threads that share one take turns."""

    def __init__(self, pointer: c_void_p) -> None:
        super().__init__(pointer, c.library().etd_close)
        self._closing = threading.RLock()  # apart from the other lock, which a call holds
        self.methods: dict[str, Method] = {}
        for index in range(c.library().etd_method_count(pointer)):
            info = c.library().etd_method_at(pointer, index).contents
            self.methods[info.name.decode(errors="replace")] = Method(
                [_values.describe(info.inputs[i]) for i in range(info.n_inputs)],
                [_values.describe(info.outputs[i]) for i in range(info.n_outputs)],
            )

    def __enter__(self) -> "Context":
        return self

    def close(self) -> None:
        with self._lock, self._closing:
            super().close()

    def run(self, *inputs: Any, method: str | None = None, timeout: float | None = None) -> list[Any]:
        """Calls a method, and gives its outputs. `timeout` is in seconds. Ctrl-C cancels the call.

        Inputs are NumPy or PyTorch arrays, numbers, lists or None. bfloat16 comes and goes as float32.
        """
        with self._lock:
            self.start(*inputs, method=method, timeout=timeout)
            try:
                waiting = select.poll()
                waiting.register(self, select.POLLIN)
                waiting.poll()
            except BaseException:
                self.cancel()
                c.library().etd_finish(self._live, byref(c_void_p()), None)
                raise
            return self.finish()

    def start(self, *inputs: Any, method: str | None = None, timeout: float | None = None) -> None:
        """Starts a call, which finish() must end. The context is readable, to select(), when that is due."""
        milliseconds = 0 if timeout is None else max(math.ceil(min(timeout * 1000, 2**32 - 1)), 1)
        options = c.RunOptions(ctypes.sizeof(c.RunOptions), 0, milliseconds)
        found = POINTER(c.MethodInfo)()
        keep: list[Any] = []
        with self._lock:
            c.call("etd_method_find", self._live, method and method.encode(), byref(found))
            info = found.contents
            wanted = [info.inputs[i] for i in range(info.n_inputs)]
            args = _values.pack(_values.spread(inputs, wanted), wanted, keep)
            c.call("etd_start", self._live, info.name, args, len(args), byref(options))

    def finish(self) -> list[Any]:
        result = POINTER(c.Result)()
        with self._lock:
            c.call("etd_finish", self._live, byref(result))
            return [_values.unpack(result.contents.outputs[i]) for i in range(result.contents.n_outputs)]

    def fileno(self) -> int:
        with self._lock:
            fd: int = c.library().etd_poll_fd(self._live)
        if fd < 0:
            raise Error(Status.IO, os.strerror(ctypes.get_errno()))
        return fd

    def cancel(self) -> None:
        """Asks the call in progress to stop. It does not wait its turn."""
        with self._closing:
            c.library().etd_cancel(self._live)

    def inspect(self) -> Any:
        """What `etctl inspect --json` prints."""
        with self._lock:
            return _json_from("etd_inspect", self._live)

    def reset(self) -> None:
        with self._lock:
            c.call("etd_reset", self._live)

    def save(self, path: Path) -> None:
        """Writes the state to a file. An old file is replaced only by a whole new one."""
        path = os.path.realpath(path)
        with self._lock, tempfile.TemporaryDirectory(dir=os.path.dirname(path)) as folder:
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                c.call("etd_save", self._live, file.fileno())
                os.fsync(file.fileno())
            os.replace(file.name, path)

    def restore(self, path: Path) -> None:
        with self._lock, builtins.open(path, "rb") as file:
            c.call("etd_restore", self._live, file.fileno())


class Client(_Handle):
    """A connection to the daemon at `socket`, or at $ETD_SOCKET, or at the system's socket."""

    def __init__(self, socket: Path | None = None) -> None:
        pointer = c_void_p()
        c.call("etd_connect", None if socket is None else os.fsencode(socket), byref(pointer))
        super().__init__(pointer, c.library().etd_disconnect)

    def __enter__(self) -> "Client":
        return self

    def open(
        self,
        model: Path | bytes,
        *,
        data: Sequence[Path] = (),
        backend: str | None = None,
        strict: bool = False,
        optimise: bool = True,
        threads: int = 0,
    ) -> Context:
        """`model` is a path, "@name", or a program's bytes; `data` its .ptd files. The context outlasts the client."""
        flags = (c.OPEN_STRICT if strict else 0) | (0 if optimise else c.OPEN_NO_OPTIMISE)
        paths = (ctypes.c_char_p * len(data))(*map(os.fsencode, data))
        name = backend.encode() if backend else None
        options = c.OpenOptions(ctypes.sizeof(c.OpenOptions), flags, threads, name, paths, len(data))
        pointer = c_void_p()
        with self._lock:
            if isinstance(model, bytes):
                c.call("etd_open_memory", self._live, model, len(model), byref(options), byref(pointer))
            else:
                c.call("etd_open", self._live, os.fsencode(model), byref(options), byref(pointer))
        return Context(pointer)

    def _query(self, topic: int) -> Any:
        with self._lock:
            return _json_from("etd_query", self._live, topic)

    def status(self) -> Any:
        return self._query(c.TOPIC_STATUS)

    def backends(self) -> Any:
        return self._query(c.TOPIC_BACKENDS)

    def ops(self) -> Any:
        return self._query(c.TOPIC_OPS)


def open(model: Path | bytes, *, socket: Path | None = None, **options: Any) -> Context:
    """Client(socket).open(model, **options)."""
    with Client(socket) as client:
        return client.open(model, **options)
