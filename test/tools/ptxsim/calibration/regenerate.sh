#!/bin/bash
# Rewrites ptx/ from the sources here. Needs nvcc, a Python with Triton 3.6 in $TRITON_PYTHON, and the headers of
# CUTLASS 4.3.5 in $CUTLASS_INCLUDE.
set -euo pipefail
cd "$(dirname "$0")"

# Drops comments, debug information and padding, which hold paths and change nothing.
save() {
    sed -E -e 's://.*::' -e '/^\s*\.(loc|file)\s/d' -e '/^\s*\.section/,$d' -e '/^\$L__(tmp|func_)\w*:/d' \
        -e 's/\s+/ /g' -e 's/^ | $//g' -e '/^$/d' >"ptx/$1.ptx"
}

for name in tiles threads maths; do
    nvcc -arch=sm_80 -ptx "$name.cu" -o /dev/stdout | save "nvcc_$name"
done
for name in matmul_f16 matmul_bf16 matmul_tf32 matmul_i8 softmax; do
    "${TRITON_PYTHON:-python3}" triton_kernels.py "$name" | save "triton_$name"
done

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
"${TRITON_PYTHON:-python3}" triton_hopper.py "$scratch"
for file in "$scratch"/triton_*; do
    save "${file##*/}" <"$file"
done

cutlass=(nvcc -arch=sm_90a -std=c++17 --expt-relaxed-constexpr -DNDEBUG -I"$CUTLASS_INCLUDE" cutlass_gemm.cu)
"${cutlass[@]}" -DDESCRIBE -DCUTLASS_ENABLE_DIRECT_CUDA_DRIVER_CALL -o "$scratch/describe"
"${cutlass[@]}" -ptx -o "$scratch/gemm.ptx"
"$scratch/describe" | cat - "$scratch/gemm.ptx" | save cutlass_gemm
