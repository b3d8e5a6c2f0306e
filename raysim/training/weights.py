"""A module's state as one flat float32 vector."""

import copy
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from raysim.defenses import Entry, Layout


def layout_of(module: nn.Module, example: Tensor) -> Layout:
    """The flat layout of what training changes. Frozen parameters and integer counters are left out."""
    saved = module.state_dict()
    parameters = {name: tensor for name, tensor in module.named_parameters() if tensor.requires_grad}
    buffers = {name: b for name, b in module.named_buffers() if name in saved and b.is_floating_point()}
    entries = list(_entries(parameters | buffers))
    last = _last_layer(module, example)
    spans = [entry.span for entry in entries[: len(parameters)] if entry.name.rpartition(".")[0] == last]
    return Layout(
        parameters=tuple(entries[: len(parameters)]),
        buffers=tuple(entries[len(parameters) :]),
        last_layer=slice(spans[0].start, spans[-1].stop),
    )


def flatten(module: nn.Module, layout: Layout) -> Tensor:
    state = module.state_dict()
    return torch.cat([state[entry.name].flatten().float() for entry in layout.entries])


def unflatten(weights: Tensor, layout: Layout) -> dict[str, Tensor]:
    """Views of `weights`, [..., flat model], by name.

    Each has a version counter of its own, so autograd lets one be updated while others are still in use.
    """
    lead = weights.shape[:-1]
    return {entry.name: weights[..., entry.span].view(lead + entry.shape).data for entry in layout.entries}


def module_with(module: nn.Module, layout: Layout, weights: Tensor) -> nn.Module:
    """A copy of the module with these weights in it."""
    loaded = copy.deepcopy(module)
    state = loaded.state_dict()
    for name, values in unflatten(weights, layout).items():
        state[name].copy_(values)
    return loaded


def _entries(tensors: dict[str, Tensor]) -> Iterator[Entry]:
    start = 0
    for name, tensor in tensors.items():
        yield Entry(name, tuple(tensor.shape), start)
        start += tensor.numel()


def _last_layer(module: nn.Module, example: Tensor) -> str:
    """The trainable layer that runs last, which need not be the one declared last."""
    probe = copy.deepcopy(module).eval()
    owners = [name.rpartition(".")[0] for name, tensor in probe.named_parameters() if tensor.requires_grad]
    started = owners[-1:]
    for name in set(owners):
        probe.get_submodule(name).register_forward_pre_hook(lambda *_, name=name: started.append(name))
    with torch.no_grad():
        probe(example)
    return started[-1]
