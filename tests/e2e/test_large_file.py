"""A file whose weights lie past 2 GiB."""

import struct

from harness import Case

SEGMENT_BASE = 24  # its place in a .pte's header


def test_weights_past_2_gib_are_found(daemon, tmp_path):
    case = Case("passes/residual.xnnpack")
    data = bytearray(case.model.read_bytes())
    (base,) = struct.unpack_from("<Q", data, SEGMENT_BASE)
    moved = (1 << 31) + 4096
    struct.pack_into("<Q", data, SEGMENT_BASE, moved)
    case.model = tmp_path / "large.pte"
    with case.model.open("wb") as file:
        file.write(data[:base])
        file.seek(moved)
        file.write(data[base:])
    daemon.ok(*case.command(tmp_path))
    case.check(tmp_path)
