"""The precision for work that rounding does not harm."""

import torch


def quick_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 on a processor that has it, where its matrix products are far faster."""
    fast = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if fast else torch.float32
