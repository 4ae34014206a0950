"""Stand-ins for the modules that mix tokens without attention. transformers' own would run a step as one prompt.

Each keeps the layers of the module that it replaces, under the same names.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from sayso.models.local.pytorch.recurrent.step import RecurrentStep

# A smaller decay forgets no more, and would make subnormal numbers, on which a CPU is very slow.
_LEAST_LOG_DECAY = -40.0


class _Mixer(nn.Module):
    def __init__(self, original: Any, convolution: Any, has_silu: bool) -> None:
        super().__init__()
        for name, child in original.named_children():
            if child is not convolution:
                self.add_module(name, child)
        self._layer = original.layer_idx
        self._taps = convolution.weight.detach()[:, 0].T.float().contiguous()
        self._bias = torch.zeros_like(self._taps[0]) if convolution.bias is None else convolution.bias.detach().float()
        self._has_silu = has_silu

    def _convolve(self, inputs: Tensor, recurrence: RecurrentStep) -> Tensor:
        return recurrence.convolve(self._layer, inputs[0].float(), self._taps, self._bias, self._has_silu)


class ShortConvolution(_Mixer):
    """LFM2's gated convolution."""

    in_proj: nn.Module
    out_proj: nn.Module

    def __init__(self, original: Any) -> None:
        super().__init__(original, original.conv, has_silu=False)

    def forward(self, hidden_states: Tensor, recurrence: RecurrentStep, **_: Any) -> Any:
        input_gate, output_gate, inputs = self.in_proj(hidden_states).chunk(3, dim=-1)
        return self.out_proj(output_gate * self._convolve(input_gate * inputs, recurrence).to(inputs.dtype))


class _Scanning(_Mixer):
    """The gates are computed in float64. In float32, torch's last bit depends on a number's place in its tensor."""

    norm: nn.Module
    out_proj: nn.Module

    def __init__(self, original: Any) -> None:
        super().__init__(original, original.conv1d, has_silu=True)
        self._decay_rates = original.A_log.detach().double().exp()
        self._time_step_bias = original.dt_bias.detach().double()

    def _time_steps(self, projected: Tensor) -> Tensor:
        return softplus(projected[0].double() + self._time_step_bias)

    def _decays(self, time_steps: Tensor) -> Tensor:
        return torch.exp((-self._decay_rates * time_steps).clamp(min=_LEAST_LOG_DECAY))


class GatedDeltaNet(_Scanning):
    """Qwen3.5's linear attention, which erases what a key recalls before it writes there."""

    in_proj_qkv: nn.Module
    in_proj_z: nn.Module
    in_proj_b: nn.Module
    in_proj_a: nn.Module

    def __init__(self, original: Any) -> None:
        super().__init__(original)
        self._widths = [original.key_dim, original.key_dim, original.value_dim]
        self._key_size, self._value_size = original.head_k_dim, original.head_v_dim

    def forward(self, hidden_states: Tensor, recurrence: RecurrentStep, **_: Any) -> Any:
        queries, keys, values = self._convolve(self.in_proj_qkv(hidden_states), recurrence).split(self._widths, dim=1)
        queries, keys = self._normalised(queries, self._key_size**-0.5), self._normalised(keys, 1.0)
        output_gate = self.in_proj_z(hidden_states)[0].unflatten(1, (-1, self._value_size))
        writes = self.in_proj_b(hidden_states)[0].double().sigmoid()
        decays = self._decays(self._time_steps(self.in_proj_a(hidden_states)))
        gates = torch.stack([decays, writes, writes * decays], dim=2).float()
        outputs = recurrence.scan(self._layer, queries, keys, values.unflatten(1, (-1, self._value_size)), gates)
        return self.out_proj(self.norm(outputs.to(hidden_states.dtype), output_gate).flatten(1)[None])

    def _normalised(self, rows: Tensor, length: float) -> Tensor:
        heads = rows.unflatten(1, (-1, self._key_size))
        squares = torch.linalg.vector_norm(heads, dim=2, keepdim=True).square()
        normalised: Tensor = heads * (length / (squares + 1e-6).sqrt())
        return normalised


class Mamba2(_Scanning):
    """Granite 4's state space layer. Its C and B are a scan's queries and keys, and nothing is erased."""

    in_proj: nn.Module

    def __init__(self, original: Any) -> None:
        super().__init__(original)
        self._heads, self._groups = original.num_heads, original.n_groups
        self._projected_widths = [original.intermediate_size, original.conv_dim, original.num_heads]
        self._convolved_widths = [original.intermediate_size, *[original.n_groups * original.ssm_state_size] * 2]
        self._time_step_limits = original.time_step_limit
        self._skip = original.D.detach().float()[:, None]

    def forward(self, hidden_states: Tensor, recurrence: RecurrentStep, **_: Any) -> Any:
        output_gate, inputs, time_steps = self.in_proj(hidden_states).split(self._projected_widths, dim=-1)
        values, keys, queries = self._convolve(inputs, recurrence).split(self._convolved_widths, dim=1)
        queries, keys = (each.unflatten(1, (self._groups, -1)) for each in (queries, keys))
        values = values.unflatten(1, (self._heads, -1))
        time_steps = self._time_steps(time_steps).clamp(*self._time_step_limits)
        gates = torch.stack([self._decays(time_steps), time_steps, torch.zeros_like(time_steps)], dim=2).float()
        outputs = recurrence.scan(self._layer, queries, keys, values, gates) + self._skip * values
        return self.out_proj(self.norm(outputs.flatten(1)[None], output_gate).to(hidden_states.dtype))


# By the module's name in a layer.
_MIXERS = {"conv": ShortConvolution, "linear_attn": GatedDeltaNet, "mamba": Mamba2}


def swap_mixers(decoder: Any) -> None:
    """From now on, the decoder needs a `recurrence` for each pass."""
    for layer in decoder.layers:
        for name, mixer in _MIXERS.items():
            if original := getattr(layer, name, None):
                setattr(layer, name, mixer(original))
