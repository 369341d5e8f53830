"""Where training rounds to bfloat16."""

import torch as th

#: Whether this CPU multiplies bfloat16 natively, which is several times as fast as float32
HAS_BFLOAT16 = any(th.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
#: For fewer multiplications than this, converting costs what bfloat16 saves
MIN_BFLOAT16_PRODUCT = 2**21


def has_fast_bfloat16(tensor: th.Tensor) -> bool:
    return HAS_BFLOAT16 and tensor.is_cpu


def rough_product(left: th.Tensor, right: th.Tensor) -> th.Tensor:
    """``left @ right``, to three digits where that is faster."""
    if has_fast_bfloat16(left) and left.numel() * right.shape[-1] >= MIN_BFLOAT16_PRODUCT:
        return (left.bfloat16() @ right.bfloat16()).float()
    return left @ right
