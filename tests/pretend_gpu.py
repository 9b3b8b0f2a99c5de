"""A pretend GPU, for finding device mistakes on a machine that has none.

Tensors stay on the CPU with real values, and their storage carries a tag. Mixing tagged and untagged
tensors raises, as mixing devices does. It runs none of a GPU's kernels, so it says nothing about
their speed or their rounding.

    with pretend("cuda") as gpu:
        ...
    print(gpu.operations, gpu.waits)
"""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from unittest.mock import patch

import torch
import torch._dynamo  # noqa: F401  It asks for the devices when imported, so it goes first.
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
# A tensor on a GPU may be indexed by one on the CPU.
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# For these, the host has to know a value on the GPU before it can go on.
READING = {aten._local_scalar_dense, aten.nonzero, aten.bincount, aten.equal, aten._unique2}
# These make tensors of their own in C++, where we cannot tag them.
OPAQUE = {"quantile", "cdist", "affine_grid", "__deepcopy__", "one_hot"}


@dataclass
class Gpu:
    kind: str
    operations: int = 0  # that ran on it
    waits: list[str] = field(default_factory=list)  # each time that the host waited for it
    in_opaque_call: bool = False
    in_backward: bool = False  # of a loss that is on it


def is_on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "on_pretend_gpu", False)


def tagged(tensor, on_gpu=True):
    with torch._C.DisableTorchFunction():
        tensor.untyped_storage().on_pretend_gpu = on_gpu
    return tensor


def tensors_in(nested):
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]


class Kernels(TorchDispatchMode):
    """Sees every operation, in the backward pass too. It refuses a mix, and passes the tag on."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        given = tensors_in((args, kwargs))
        there = any(map(is_on_gpu, given))
        if op.overloadpacket is aten.copy_:  # it may cross devices, and changes no tensor's own
            return op(*args, **kwargs)
        in_backward = torch._C._current_autograd_node() is not None
        if there:
            self.check(op, args, kwargs, may_mix=in_backward or self.gpu.in_opaque_call)
            self.count(op, args)

        result = op(*args, **kwargs)
        made_by_autograd = in_backward and self.gpu.in_backward and not op.is_view
        for tensor in tensors_in(result) if there or made_by_autograd else []:
            strict = there and not self.gpu.in_opaque_call
            if strict and self.gpu.kind == "mps" and tensor.dtype == torch.float64:
                raise TypeError(f"MPS has no float64 ({op})")
            if not any(tensor is other for other in given):
                tagged(tensor)
        return result

    def check(self, op, args, kwargs, may_mix):
        operands = tensors_in((args, kwargs))
        if op.overloadpacket in INDEXING and is_on_gpu(args[0]):
            operands = tensors_in(args[2:])
        strays = [t for t in operands if not is_on_gpu(t) and t.dim() and t.numel()]
        if strays and not may_mix:
            raise RuntimeError(f"Expected all tensors to be on the same device ({op})")
        if kwargs.get("generator") is not None:
            raise RuntimeError(f"Expected a '{self.gpu.kind}' generator ({op})")

    def count(self, op, args):
        self.gpu.operations += 1
        indices = tensors_in(args[1]) if op.overloadpacket in INDEXING else []
        if op.overloadpacket in READING or any(index.dtype == torch.bool for index in indices):
            self.gpu.waits.append(str(op))


class Surface(TorchFunctionMode):
    """What Python sees: .device, .to, .cpu, .numpy, and the device= of a new tensor."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name, kind = getattr(function, "__name__", ""), self.gpu.kind
        there = bool(args) and isinstance(args[0], Tensor) and is_on_gpu(args[0])

        if name == "__get__" and there:
            answers = {"device": torch.device(kind, 0), "is_cpu": False, f"is_{kind}": True}
            if (attribute := getattr(function.__self__, "__name__", "")) in answers:
                return answers[attribute]
        if name in ("numpy", "__array__") and there and not kwargs.get("force"):
            raise TypeError(f"can't convert {kind}:0 device type tensor to numpy")
        if name == "tolist" and there:
            self.gpu.waits.append(name)
        if name == "pin_memory":
            if there:
                raise RuntimeError("only dense CPU tensors can be pinned")
            return args[0].clone()
        if name in ("cpu", "cuda"):
            return self.moved(args[0], name == "cuda")
        if name == "backward":
            self.gpu.in_backward = there
        if function is Tensor.to:
            return self.to(args[0], args[1:], kwargs)
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type in (
            kind,
            "cpu",
        ):
            return self.new_tensor(function, args, kwargs)
        if name == "cdist" and there and kind == "mps" and torch.is_grad_enabled():
            raise NotImplementedError("MPS has no kernel for aten::_cdist_backward")
        if name in OPAQUE and there:
            with patch.object(self.gpu, "in_opaque_call", True):
                return tagged(function(*args, **kwargs))
        return function(*args, **kwargs)

    def to(self, tensor, args, kwargs):
        options = {name: kwargs.pop(name) for name in ("memory_format", "copy") if name in kwargs}
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
        tensor = tensor.to(dtype=dtype or tensor.dtype, **options)
        if args and isinstance(args[0], Tensor):
            return self.moved(tensor, is_on_gpu(args[0]))
        if device is None:
            return tensor
        return self.moved(tensor, device.type == self.gpu.kind, waits=not non_blocking)

    def new_tensor(self, function, args, kwargs):
        there = torch.device(kwargs["device"]).type == self.gpu.kind
        if there and kwargs.get("generator") is not None:
            raise RuntimeError(f"Expected a '{self.gpu.kind}' generator")
        result = function(*args, **kwargs | {"device": "cpu"})
        is_copied = function in (torch.tensor, torch.as_tensor)  # others are made on the device
        return self.moved(result, there, waits=is_copied) if isinstance(result, Tensor) else result

    def moved(self, tensor, there, waits=True):
        if is_on_gpu(tensor) == there:
            return tensor
        if there and self.gpu.kind == "mps" and tensor.dtype == torch.float64:
            raise TypeError("MPS has no float64")
        if waits:
            self.gpu.waits.append("a copy to the GPU" if there else "a copy from the GPU")
        return tagged(tensor.clone(), there)


@contextmanager
def pretend(kind="cuda", bf16=True, free_bytes=80e9):
    """Within the block, torch finds a device of this kind. Without `bf16`, it is like a T4."""
    answers = {
        "get_rng_state": lambda *_: torch.get_rng_state(),
        "set_rng_state": lambda *_: None,
        "synchronize": lambda *_: None,
    }
    if kind == "cuda":
        answers |= {
            "is_available": lambda: True,
            "is_bf16_supported": lambda **_: bf16,
            "device_count": lambda: 1,
            "mem_get_info": lambda *_: (free_bytes, free_bytes),
            "is_current_stream_capturing": lambda: False,
            "manual_seed_all": lambda _: None,
        }
    autocast, gpu = torch.autocast, Gpu(kind)

    def autocast_on_the_cpu(device_type, dtype=None, **options):
        return autocast("cpu", dtype, **options)

    def grouped_by_device(*args):
        """Torch groups gradients by their device in C++, where it would see only the CPU."""
        return {
            (lists[0][0].device, dtype): (lists, places)
            for (_, dtype), (lists, places) in group(*args).items()
        }

    group = torch._C._group_tensors_by_device_and_dtype
    with ExitStack() as stack:
        stack.enter_context(patch.object(torch._C, group.__name__, grouped_by_device))
        stack.enter_context(patch.multiple(getattr(torch, kind), **answers))
        stack.enter_context(patch.object(torch.backends.mps, "is_available", lambda: kind == "mps"))
        stack.enter_context(patch.object(torch, "autocast", autocast_on_the_cpu))
        for name in dir(torch.optim.Optimizer):
            if name.endswith("graph_capture_health_check"):  # it would ask the real driver
                stack.enter_context(patch.object(torch.optim.Optimizer, name, lambda _: None))
        stack.enter_context(Kernels(gpu))
        stack.enter_context(Surface(gpu))
        yield gpu
