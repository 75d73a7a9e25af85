"""Quantized ops, which must equal eager's results, and torchao's models."""

import argparse
import sys
from functools import partial

import torch
import torch.ao.quantization.fx._decomposed  # defines the ops
from eager import Comparison, report
from torch import nn
from torch._higher_order_ops.out_dtype import out_dtype
from torchao import quantization as ao

FLOATS = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz)
I8, U8 = (-128, 127, torch.int8), (0, 255, torch.uint8)
aten, pt2e, primitives = torch.ops.aten, torch.ops.quantized_decomposed, torch.ops.torchao


class Exactly(Comparison):
    def agrees(self, got, wanted):
        return torch.isclose(got.double(), wanted.double(), 0, 0, equal_nan=True)

    def is_nearer_to_exact(self, *_):
        return False


class OfModel(Comparison):
    decomposes = False

    def traced(self):
        program = super().traced()
        return program.run_decompositions() if self.decomposes else program

    def is_nearer_to_exact(self, *_):
        return False


def samples(dtype):
    """With ties for the scales 0.1 and 0.25, a row of zeros, rows of one sign, and a tiny row."""
    x = torch.randn(8, 96) * 3
    x[0], x[1], x[2], x[3] = (torch.arange(96) - 47.5) * 0.1, (torch.arange(96) - 47.5) / 4, 0, x[3].abs()
    x[4], x[5] = -x[4].abs(), x[5] * 1e-4
    return x.to(dtype)


def codes_of(*shape, low=-128, high=127, dtype=torch.int8):
    return torch.randint(low, high + 1, shape).to(dtype)


def float8_casts():
    halves = torch.arange(1 << 16).to(torch.int16).view(torch.bfloat16).float().view(torch.int32)
    x = torch.cat([halves - 1, halves, halves + 1]).view(torch.float32)

    def program(x, bits):
        narrowed = [x.to(dtype).view(torch.uint8) for dtype in FLOAT8]
        return narrowed, [bits.view(dtype).to(wide) for dtype in FLOAT8 for wide in FLOATS.values()]

    return Exactly(program, [(x, torch.arange(256).to(torch.uint8))])


def pt2e_ops(dtype):
    scales, zeros, groups = torch.rand(8) / 9 + 0.01, codes_of(8, dtype=torch.int64), torch.rand(8, 3).to(dtype) + 0.1
    nibbles, small_zeros = codes_of(8, 96, low=-8, high=7), codes_of(8, 3, low=-8, high=7)
    no_zeros, ends = torch.zeros(8, dtype=torch.int64), (torch.tensor(-100), torch.tensor(90), torch.int8)

    def program(x, q):
        results = [pt2e.quantize_per_tensor(x, 0.1, 3, -448, 448, torch.float8_e4m3fn)]
        results += [pt2e.dequantize_per_tensor(results[0], 0.1, 0, -448, 448, torch.float8_e4m3fn)]
        for kind in (I8, U8, (-9999, 9999, torch.int16), (-(2**31), 2**31 - 1, torch.int32)):
            results += [pt2e.quantize_per_tensor(x, 0.1, 3, *kind)]
            results += [pt2e.dequantize_per_tensor(results[-1], 0.1, 3, *kind, out_dtype=dtype)]
        for choose, kind in ((pt2e.choose_qparams, U8), (pt2e.choose_qparams_symmetric, I8)):
            chosen = choose(x, *kind[:2], 2**-12, kind[2])
            results += [*chosen, pt2e.quantize_per_tensor(x, *chosen, *kind)]
            results += [pt2e.dequantize_per_tensor(results[-1], *chosen, *kind, out_dtype=dtype)]
        results += [pt2e.quantize_per_tensor.tensor2(x, *chosen, *ends)]
        results += [pt2e.dequantize_per_tensor.tensor2(q, *chosen, *ends)]
        for each in (scales, scales.double() / 3):
            results += [pt2e.quantize_per_channel(x.T, each, zeros, 1, *I8)]
            results += [
                pt2e.dequantize_per_channel(q, each, z, 0, *I8, out_dtype=dtype) for z in (zeros, no_zeros, None)
            ]
        for choose in (pt2e.choose_qparams_per_token, pt2e.choose_qparams_per_token_asymmetric):
            chosen = choose(x.view(2, 4, 96), torch.int8)
            results += [pt2e.quantize_per_token(x.view(2, 4, 96), *chosen, *I8)]
            results += [pt2e.dequantize_per_token(results[-1], *chosen, *I8, dtype)]
        results += [pt2e.quantize_per_channel_group(x, groups, small_zeros, -8, 7, torch.int8, 32)]
        for z in (small_zeros, small_zeros.to(dtype) / 3, small_zeros.int() * 50, None):
            results += [pt2e.dequantize_per_channel_group(nibbles, groups, z, -8, 7, torch.int8, 32, dtype)]
        results += [pt2e.dequantize_per_channel_group(q, groups, small_zeros, *I8, 32, dtype)]
        return results, pt2e.fake_quant_per_channel(x.float(), scales, zeros, 0, -128, 127)

    return Exactly(program, [(samples(dtype), codes_of(8, 96))])


def torchao_ops(dtype):
    def program(x):
        results = []
        for mapping, block, kind, keepdim in (
            ("SYMMETRIC", [1, 96], I8, True),
            ("SYMMETRIC", [8, 96], U8, False),
            ("SYMMETRIC_NO_CLIPPING_ERR", [8, 1], I8, False),
            ("ASYMMETRIC", [1, 32], (-8, 7, torch.int8), False),
            ("ASYMMETRIC", [2, 48], U8, True),
        ):
            kind = (kind[2], *kind[:2])
            for types in ((None, None, None), (1e-3, torch.float32, kind[0])):
                chosen = primitives.choose_qparams_affine(x, mapping, block, *kind, *types, keepdim)
                results += [*chosen, primitives.quantize_affine(x, block, *chosen, *kind)]
                results += [primitives.dequantize_affine(results[-1], block, *chosen, *kind, dtype)]
        for block, narrow in (([8, 96], FLOAT8[0]), ([1, 96], FLOAT8[1]), ([4, 32], FLOAT8[0])):
            scale = primitives.choose_scale_float8(x, block, narrow, hp_value_lb=1e-2)
            results += [scale, primitives.quantize_affine_float8_non_decomposed(x, scale, narrow)]
            results += [primitives.dequantize_affine_float8_non_decomposed(results[-1], scale, dtype)]
        return results

    return Exactly(program, [(samples(dtype),)])


def fake_quantization(dtype):
    scales, zeros, odd = torch.rand(8) / 9 + 0.01, codes_of(8, low=-9, high=9, dtype=torch.int32), samples(dtype)
    odd[6, :3] = torch.tensor([torch.nan, torch.inf, -torch.inf])

    def program(x):
        return (
            aten.fake_quantize_per_tensor_affine(x, 0.1, 3, -20, 50),
            aten.fake_quantize_per_tensor_affine_cachemask(x, 0.25, 3, -20, 50),
            aten.fake_quantize_per_tensor_affine(x, scales[0], zeros[0], -20, 50),
            aten.fake_quantize_per_channel_affine_cachemask(x.nan_to_num(0, 9, -9), scales, zeros, 0, -20, 50),
            aten.fake_quantize_per_channel_affine(x.nan_to_num(0, 9, -9), scales, zeros / 4, 0, -20, 50),
            aten._fake_quantize_learnable_per_tensor_affine(x, scales[:1], zeros[:1] / 4, -20, 50),
            aten._fake_quantize_learnable_per_channel_affine(x.nan_to_num(0, 9, -9), scales, zeros / 4, 0, -20, 50),
        )

    return Exactly(program, [(odd,)])


def observers():
    def program(x, observes, fakes, start):
        results = []
        for rows, symmetric, ends in ((1, False, (0, 255)), (8, False, (0, 127)), (8, True, (-128, 127))):
            kept = [-start.repeat(rows), start.repeat(rows), torch.ones(rows), torch.zeros(rows, dtype=torch.int32)]
            results += [
                *aten._fused_moving_avg_obs_fq_helper(x, observes, fakes, *kept, 0.25, *ends, 0, rows > 1, symmetric),
                *kept,
            ]
        return results

    settings = [(1, 1, -torch.inf), (1, 1, 2.0), (0, 1, 2.0), (1, 0, 2.0), (0, 1, 0.0)]
    return Exactly(program, [(samples(torch.float32), *(torch.tensor([v]) for v in each)) for each in settings])


def integer_products():
    def program(x, y, image, kernel):
        return (
            torch._int_mm(x, y),
            out_dtype(aten.mm.default, torch.int32, x, y),
            out_dtype(aten.linear.default, torch.int32, x.short() - 9, y.T.short() + 5, None),
            out_dtype(
                aten.convolution.default, torch.int32, image, kernel, None, [1, 1], [1, 1], [1, 1], False, [0, 0], 1
            ),
            out_dtype(aten.mul.Tensor, torch.int32, x, 2.7),
            x.view(torch.uint8).int() @ y.int(),
        )

    return Exactly(program, [(codes_of(19, 40), codes_of(40, 24), codes_of(2, 3, 5, 5), codes_of(4, 3, 3, 3))])


def scaled_products(dtype):
    weight, scales = codes_of(32, 96), torch.rand(32).to(dtype) / 99
    by_row = nn.functional.ScalingType.RowWise

    def program(x, a, b, rows, columns):
        return (
            aten._weight_int8pack_mm(x, weight, scales),
            torch._scaled_mm(a, b.T, rows[0, 0], columns[0, 0], out_dtype=dtype),
            torch._scaled_mm(a, b.T, rows, columns, scales, out_dtype=dtype),
            torch._scaled_mm(a, b.T, rows[0, 0], columns[0, 0], None, rows[1, 0], dtype),
            nn.functional.scaled_mm(a, b.T, rows, by_row, columns, by_row, bias=scales, output_dtype=dtype),
        )

    a, b = torch.randn(8, 96).to(FLOAT8[0]), torch.randn(32, 96).to(FLOAT8[0])
    return OfModel(program, [(samples(dtype), a, b, torch.rand(8, 1), torch.rand(1, 32))])


class Tied(nn.Module):
    """A layer that is used twice, once inside a nested graph, and an embedding that the head shares."""

    def __init__(self):
        super().__init__()
        self.table, self.layer, self.head = nn.Embedding(48, 64), nn.Linear(64, 64), nn.Linear(64, 48, bias=False)
        self.again, self.head.weight = self.layer, self.table.weight

    def forward(self, tokens):
        x = self.layer(self.table(tokens))
        with torch.no_grad():
            x = x + self.again(x)
        return self.head(x)


ASYMMETRIC = ao.MappingType.ASYMMETRIC
SCHEMES = {
    "int8": ao.Int8WeightOnlyConfig,
    "int8_tensor": partial(ao.Int8WeightOnlyConfig, granularity=ao.PerTensor()),
    "int8_dynamic": ao.Int8DynamicActivationInt8WeightConfig,
    "int8_dynamic_tensor": partial(ao.Int8DynamicActivationInt8WeightConfig, granularity=ao.PerTensor()),
    "int8_dynamic_asymmetric": partial(ao.Int8DynamicActivationInt8WeightConfig, act_mapping_type=ASYMMETRIC),
    "int4": partial(ao.IntxWeightOnlyConfig, torch.int4, ao.PerGroup(16)),
    "int3_axis_asymmetric": partial(ao.IntxWeightOnlyConfig, torch.int3, ao.PerAxis(0), ASYMMETRIC),
    "int6_asymmetric": partial(ao.IntxWeightOnlyConfig, torch.int6, ao.PerGroup(32), ASYMMETRIC),
    "int8_dynamic_int4": partial(ao.Int8DynamicActivationIntxWeightConfig, torch.int4, ao.PerGroup(32), ASYMMETRIC),
    "float8": ao.Float8WeightOnlyConfig,
}


def quantized_model(scheme, dtype, decomposes):
    model = Tied().to(dtype).eval().requires_grad_(False)
    kinds = nn.Linear if "dynamic" in scheme else (nn.Linear, nn.Embedding)
    ao.quantize_(model, SCHEMES[scheme](), lambda module, _: isinstance(module, kinds))
    # A last-bit difference before a quantizer moves a value by a whole step.
    tolerance = 3e-2 if "dynamic" in scheme or dtype != torch.float32 else 1e-5
    comparison = OfModel(model, [(torch.randint(48, shape),) for shape in ((3, 7), (1, 1))], [(0, 1)], tolerance)
    comparison.decomposes = decomposes
    return comparison


def cases():
    yield from ((each.__name__, each) for each in (float8_casts, observers, integer_products))
    for each in (pt2e_ops, torchao_ops, fake_quantization, scaled_products):
        yield from ((f"{each.__name__}.{name}", partial(each, dtype)) for name, dtype in FLOATS.items())
    for scheme in SCHEMES:
        for name, decomposes in (("f32", False), ("bf16", False), ("f16", True)):
            yield f"model.{scheme}.{name}", partial(quantized_model, scheme, FLOATS[name], decomposes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[""], help="run only the cases with one of these in their names")
    parts = parser.parse_args().parts
    sys.exit(report([case for case in cases() if any(part in case[0] for part in parts)], may_skip=False))
