"""Compiles each Triton kernel to machine code, without a GPU, and prints what it was built for."""

import re

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from lightning_fastload.vision.kernels.triton import crop, finish, ops

FINISH = {"images": "*u8", "scale_and_shift": "*fp32", "boxes": "*i32", "fills": "*fp32", "given": "fp32"}
KERNELS = [
    (crop.crop, {"corners": "*i64", "strides": "*i32", "axes": "*fp32", "target": "*u8"}, {"BLOCK": 1024}, 4),
    (ops.apply_ops, dict.fromkeys(("images", "spare", "ops"), "*u8"), {"BLOCK": 2048}, 16),
    (finish.finish, FINISH | {"target": "*fp32"}, {"PLANAR": True, "BLOCK": 1024}, 4),
    # Triton makes a constant of every integer argument that is 1.
    (finish.finish, FINISH | {"target": "*bf16"}, {"PLANAR": False, "BLOCK": 1024, "frames": 1, "fill_pitch": 1}, 4),
]

for architecture in (80, 90):
    for kernel, types, constants, warps in KERNELS:
        signature = {name: "constexpr" if name in constants else types.get(name, "i32") for name in kernel.arg_names}
        source, target = ASTSource(kernel, signature, constants), GPUTarget("cuda", architecture, 32)
        compiled = triton.compile(source, target, {"num_warps": warps})
        assert compiled.asm["cubin"]
        print(f"{kernel.__name__}:{re.search(r'sm_[0-9]+', compiled.asm['ptx'])[0]}")
