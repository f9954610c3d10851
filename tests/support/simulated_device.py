"""An accelerator that computes on the CPU, and raises wherever CUDA would for a tensor on the wrong device.

Like MPS, it has no float64. torch cannot unregister a device, so `register_device` needs its own process.
"""

from collections import Counter
from functools import partial

import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

import cli
from pixward import Guard

DEVICE = "simulated:0"
_COUNTS = Counter()  # of operations on the device, and of those that make the host wait for it

_FACTORIES = (
    "arange empty empty_strided eye full linspace ones rand randint randn randperm scalar_tensor zeros"
)
_TRANSFERS = {"copy_", "_to_copy", "_copy_from"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}  # Their indices may be on the CPU.
_DATA_DEPENDENT = {"_local_scalar_dense", "equal", "masked_select", "nonzero", "_unique2"}


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        if host.dtype == torch.float64:
            raise TypeError("The device has no float64.")
        with torch.inference_mode(host.is_inference()):
            tensor = cls._make_wrapper_subclass(
                cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=DEVICE
            )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        if operation._can_decompose():  # Inference mode passes composite operations on as they are.
            return operation.decompose(*args, **kwargs or {})
        return _run_on_host(operation, *args, **kwargs or {})

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"DeviceTensor({self.host})"

    def __format__(self, spec):
        return format(self.cpu(), spec)

    def __reduce_ex__(self, protocol):
        return self.host.__reduce_ex__(protocol)


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.simulated_device = torch.device(device)
        return generator

    def __init__(self, device="cpu"):
        super().__init__()


def _run_on_host(operation, *args, **kwargs):
    name, leaves = operation.overloadpacket.__name__, tree_leaves([args, kwargs])
    _validate_devices(name, args, leaves)
    target = args[0].device if name == "copy_" else torch.device(kwargs.get("device") or DEVICE)
    has_mask_index = name == "index" and any(getattr(index, "dtype", None) == torch.bool for index in args[1])
    _COUNTS["operations"] += 1
    _COUNTS["synchronizations"] += name in _DATA_DEPENDENT or has_mask_index or target.type == "cpu"

    inputs = {id(getattr(leaf, "host", leaf)): leaf for leaf in leaves if isinstance(leaf, torch.Tensor)}
    args, kwargs = tree_map(lambda leaf: getattr(leaf, "host", leaf), (args, kwargs))
    result = operation(*args, **kwargs | ({"device": "cpu"} if "device" in kwargs else {}))

    def wrap_output(output):
        if not isinstance(output, torch.Tensor) or target.type == "cpu":
            return output
        if operation._schema.is_mutable and id(output) in inputs:
            tensor = inputs[id(output)]
            if (tensor.shape, tensor.stride()) != (output.shape, output.stride()):
                with torch._C._DisableTorchDispatch(), torch.no_grad():
                    tensor.data = DeviceTensor(output)
            return tensor
        return DeviceTensor(output)

    return tree_map(wrap_output, result)


def _validate_devices(name, args, leaves):
    if name in _TRANSFERS:
        return
    operands = [args[0], *args[2:3]] if name in _INDEXING else leaves
    if any(getattr(operand, "is_cpu", False) and operand.ndim for operand in operands):
        raise RuntimeError(f"{name} got tensors on the device and on the CPU.")
    for leaf in leaves:
        if isinstance(leaf, torch.Generator) and getattr(leaf, "simulated_device", leaf.device).type == "cpu":
            raise RuntimeError(f"{name} got a CPU generator for a tensor on the device.")


def register_device():
    """Make `DEVICE` torch's accelerator, and the device of every single-process Trainer."""
    backend = _DummyBackendModule()
    backend.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
    _setup_privateuseone_for_python_backend("simulated", backend)
    register_device.library = library = torch.library.Library("aten", "IMPL")
    for packet in (getattr(torch.ops.aten, name) for name in [*_FACTORIES.split(), "copy_"]):
        for operation in (getattr(packet, overload) for overload in packet.overloads()):
            if torch._C._dispatch_has_kernel(operation.name()):
                library.impl(operation, partial(_run_on_host, operation), "PrivateUse1")
    torch.Generator = _Generator
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    torch.autograd.set_multithreading_enabled(False)
    SingleDeviceStrategy.root_device = property(lambda _: torch.device(DEVICE), lambda *_: None)
    CPUAccelerator.setup_device = lambda *_: None


def run_command(command):
    """Return the exit status, and the number of operations on the device."""
    _COUNTS.clear()
    return cli.main(command.split()), _COUNTS["operations"]


def count_operations(attack, images):
    """Call the guard `mnist` on the device or, if there is an `attack`, attack its detector."""
    guard, images = Guard.load("mnist").to(DEVICE), images.to(DEVICE)
    guard.detector.threshold -= 100  # No attack ends early.
    _COUNTS.clear()
    labels = guard(images).labels
    if attack:
        attack(guard.detector, images, labels)
    return _COUNTS


def add_ones(device):
    return (torch.ones(2, device=DEVICE) + torch.ones(2, device=device)).tolist()
