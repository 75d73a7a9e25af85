"""The CUDA stream of a model's work: PyTorch's current one, if PyTorch has used a GPU, or else the default."""

import sys

from fxc._errors import Error


def current_stream(device_id: int) -> int:
    """A CUstream. 0 is the default stream."""
    torch = sys.modules.get("torch")
    return int(torch.cuda.current_stream(device_id).cuda_stream) if torch and torch.cuda.is_initialized() else 0


def wait_for_current_stream(device_id: int) -> None:
    """A library orders a copy only after its own runs. It knows nothing of the work that made the array, or of the
    replay of a graph that captured a run."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        with torch.cuda.device(device_id):
            if torch.cuda.is_current_stream_capturing():
                raise Error("this call must wait for a stream that is being captured, so end the capture first")
            torch.cuda.current_stream(device_id).synchronize()
