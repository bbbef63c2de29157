"""The Python binding."""

import os
import select
from concurrent.futures import ThreadPoolExecutor

import etd
import numpy as np
import pytest
from harness import BUILD, PLAIN_BUILD, ROOT, Case

DECODER, MIXED, DYNAMIC = Case("etctl/decoder"), Case("etctl/mixed"), Case("etctl/dynamic")


@pytest.fixture(scope="module", autouse=True)
def library():
    """Python cannot load a sanitized or foreign library, so the plain build's talks to those daemons."""
    path = (BUILD if PLAIN_BUILD else ROOT / "build") / "client/lib/libetd.so.1"
    if not path.exists():
        pytest.skip("no libetd that Python can load")
    os.environ["ETD_LIBRARY"] = str(path)


@pytest.fixture
def client(daemon):
    with etd.Client(daemon.socket) as connected:
        yield connected


def step(context, number):
    DECODER.check_call(number, context.run(*map(np.load, DECODER.inputs(number))))


def test_values(client):
    model = client.open(MIXED.model.read_bytes())
    assert model.methods["forward"].inputs[:3] == [
        etd.Slot("tensor", "float32", (2, 3)),
        etd.Slot("tensor", "int64", (2,)),
        etd.Slot("int"),
    ]
    strided = np.arange(6, dtype=">f4").reshape(3, 2).T
    scaled, ids, count = model.run(strided, [1, 2**60 + 1], (np.int64(3), 0.5), True)
    assert (scaled.tolist(), ids.tolist(), count) == ([[1, 2, 3], [1.5, 2.5, 3.5]], [4, 2**60 + 4], 3)


def test_bfloat16_rounds_to_even(client):
    given = np.array([[1 + 2**-8, 1 + 3 * 2**-8, -3], [np.inf, np.nan, 0]], np.float32)
    (doubled,) = client.open(Case("etctl/bfloat16").model).run(given)
    np.testing.assert_array_equal(doubled / 2, [[1, 1 + 2**-6, -3], [np.inf, np.nan, 0]])


def test_errors(client):
    with pytest.raises(etd.Error, match="absent.pte"):
        client.open("absent.pte")
    with client.open(DYNAMIC.model) as model:
        for wrong in (np.zeros((2, 3)), np.array(["a"]), None):
            with pytest.raises(etd.Error) as raised:
                model.run(wrong)
            assert raised.value.code is etd.Status.INPUT
        assert model.run([[1, 2, 3]] * 2)[0].tolist() == [[2, 4, 6]] * 2
    with pytest.raises(etd.Error, match="closed"):
        model.reset()


def test_start_and_finish(client):
    model = client.open(DYNAMIC.model, backend="cpu", optimise=False, threads=1)
    model.start(np.ones((2, 3), np.float32))
    assert select.select([model], [], [], 60)[0]
    assert model.finish()[0].sum() == 12
    assert model.inspect()["methods"][0]["plan"][0]["backend"] == "cpu"


def test_threads_share_a_context(client):
    model = client.open(DYNAMIC.model)
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda n: model.run(np.full((2, 3), n, np.float32))[0][1, 2], range(200))
    assert list(answers) == list(range(0, 400, 2))


def test_conversations_interleave_and_outlive_the_daemon(start_daemon, tmp_path):
    daemon = start_daemon()
    client = etd.Client(daemon.socket)
    first, second = client.open(DECODER.model), client.open(DECODER.model)
    step(first, 0)
    for number in range(3):
        step(second, number)
        step(first, number + 1)
    first.save(tmp_path / "state")
    daemon.stop()
    daemon.start()
    with pytest.raises(etd.Error) as raised:
        step(first, 4)
    assert raised.value.code is etd.Status.REOPEN
    again = client.open(DECODER.model)
    again.restore(tmp_path / "state")
    step(again, 4)
    step(again, 5)
