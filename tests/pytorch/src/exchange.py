"""Exchanges tensors with gpu-safe through DLPack. Exits with 77 if there is no PyTorch for CUDA."""

import ctypes
import sys
import time
from collections.abc import Callable
from ctypes import c_bool, c_char_p, c_size_t, c_uint64, c_void_p, py_object

try:
    import torch
except ImportError:
    sys.exit(77)
if not torch.cuda.is_available():
    sys.exit(77)

ours, python = ctypes.CDLL(sys.argv[1]), ctypes.pythonapi
for function, result, parameters in [
    (ours.our_stream, c_size_t, []),
    (ours.last_address, c_uint64, []),
    (ours.releases, c_uint64, []),
    (ours.export_counting, c_void_p, [c_size_t, c_size_t, c_size_t, c_bool]),
    (ours.import_and_double, c_char_p, [c_void_p, c_bool]),
    (python.PyCapsule_New, py_object, [c_void_p, c_char_p, c_void_p]),
    (python.PyCapsule_GetPointer, c_void_p, [py_object, c_char_p]),
    (python.PyCapsule_SetName, ctypes.c_int, [py_object, c_char_p]),
]:
    function.restype, function.argtypes = result, parameters

# A capsule keeps the address of its name, so these live for good.
NAMES = {False: b"dltensor_versioned", True: b"dltensor"}
USED = {legacy: b"used_" + name for legacy, name in NAMES.items()}


def eventually(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.001)
    return condition()


class Counting:
    def __init__(self, legacy: bool) -> None:
        self.legacy = legacy

    def __dlpack_device__(self) -> tuple[int, int]:
        return (2, 0)

    def __dlpack__(self, stream: int | None = None, **_: object) -> object:
        tensor = ours.export_counting(300, 7, stream if stream and stream > 2 else 0, self.legacy)
        return python.PyCapsule_New(tensor, NAMES[self.legacy], None)


def give(tensor: torch.Tensor, legacy: bool = False) -> str | None:
    stream = ours.our_stream() if tensor.is_cuda else None
    capsule = tensor.__dlpack__(stream=stream, max_version=None if legacy else (1, 0))
    managed = python.PyCapsule_GetPointer(capsule, NAMES[legacy])
    python.PyCapsule_SetName(capsule, USED[legacy])
    error = ours.import_and_double(managed, legacy)
    return error and error.decode()


def pytorch_waits_for_our_tensor_and_frees_it(legacy: bool) -> None:
    released = ours.releases()
    tensor = torch.from_dlpack(Counting(legacy))
    assert (tensor.data_ptr(), tensor.shape, tensor.dtype) == (ours.last_address(), (300, 7), torch.float32)
    assert torch.equal(tensor.cpu(), torch.arange(2100.0).reshape(300, 7))
    assert ours.releases() == released
    # The deleter comes while this copy is still queued.
    torch.cuda._sleep(200_000_000)
    copy = tensor.clone()
    del tensor
    assert eventually(lambda: ours.releases() == released + 1)
    assert torch.cuda.current_stream().query()
    assert torch.equal(copy.cpu().flatten(), torch.arange(2100.0))


def we_wait_for_its_tensor_and_keep_it(legacy: bool) -> None:
    before = torch.cuda.memory_allocated()
    whole = torch.zeros(1001, device="cuda")
    torch.cuda._sleep(200_000_000)
    whole.fill_(3)
    assert give(whole[1:].view(10, 1, 100), legacy) is None
    assert ours.last_address() == whole.data_ptr() + 4
    ours.synchronize()
    assert whole.tolist() == [3] + [6] * 1000

    torch.cuda._sleep(1_000_000_000)
    assert give(whole, legacy) is None
    del whole
    assert torch.cuda.memory_allocated() > before
    assert eventually(lambda: torch.cuda.memory_allocated() == before)


def our_waiting_threads_leave_a_capture_alone() -> None:
    graph, total, stream = torch.cuda.CUDAGraph(), torch.zeros(1, device="cuda"), torch.cuda.Stream()
    total += 1
    released = ours.releases()
    tensor = torch.from_dlpack(Counting(False))
    torch.cuda._sleep(400_000_000)
    del tensor
    with torch.cuda.stream(stream):
        graph.capture_begin()
        # One of our threads waits for the stream, and frees the tensor's memory, during the capture.
        assert eventually(lambda: ours.releases() == released + 1)
        total += 1
        graph.capture_end()
    graph.replay()
    assert total.item() == 2


def wrong_tensors_are_refused() -> None:
    for tensor, words in [
        (torch.zeros(4, dtype=torch.bfloat16, device="cuda"), "elements of bfloat16, not float32"),
        (torch.zeros(4), "on the host"),
        (torch.zeros(4, 6, device="cuda").T, "strides of [1, 6]"),
        (torch.zeros(8, device="cuda")[::2], "strides of [2]"),
    ]:
        assert words in (error := give(tensor) or ""), error
    assert give(torch.zeros(3, 0, device="cuda")) is None


for stream in [torch.cuda.default_stream(), torch.cuda.Stream()]:
    with torch.cuda.stream(stream):
        for legacy in NAMES:
            pytorch_waits_for_our_tensor_and_frees_it(legacy)
            we_wait_for_its_tensor_and_keep_it(legacy)
our_waiting_threads_leave_a_capture_alone()
wrong_tensors_are_refused()
ours.synchronize()
print("exchanged with PyTorch", torch.__version__)
