"""Times PyTorch for the `reduce` group.

The first line out is `ready VERSION` or `skipped REASON`. Each line in is `WORK TYPE BYTES COUNT`,
and is answered with the seconds of one call: the mean of COUNT, after one that is left out.
"""

import functools
import sys
import time
from collections.abc import Callable

try:
    import torch
except (ImportError, OSError) as error:
    print("skipped", error)
    sys.exit()


@functools.lru_cache(maxsize=1)
def works(element: str, size: int) -> dict[str, Callable[[], object]]:
    """Each kind of work, on `size` bytes of random elements. Their results have been checked."""
    dtype = {"f32": torch.float32, "bf16": torch.bfloat16}[element]
    count = size // torch.empty(0, dtype=dtype).element_size()
    room = torch.empty(count + 1, dtype=dtype, device="cuda").uniform_(-1, 1)
    src = torch.empty(count, dtype=dtype, device="cuda").uniform_(-1, 1)
    aligned, shifted = room[:-1], room[1:]
    for dst in (aligned, shifted):
        expected = dst[-1000:].cpu() + src[-1000:].cpu()
        assert torch.equal(dst.add_(src)[-1000:].cpu(), expected)
    exact = src.sum(dtype=torch.float64).item()
    assert abs(src.sum().item() - exact) <= abs(exact) / 100 + 1
    return {
        "add": lambda: aligned.add_(src),
        "add-at-1": lambda: shifted.add_(src),
        "sum": lambda: src.sum().item(),
    }


def seconds(work: Callable[[], object], count: int) -> float:
    work()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        result = work()
    if isinstance(result, torch.Tensor):
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


def main() -> None:
    if not torch.cuda.is_available():
        print("skipped it sees no CUDA device")
        return
    print("ready", torch.__version__, flush=True)
    for line in sys.stdin:
        work, element, size, count = line.split()
        print(seconds(works(element, int(size))[work], int(count)), flush=True)


main()
