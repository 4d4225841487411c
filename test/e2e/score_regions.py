"""Gemma 2 with its window and its soft cap spelled as a function of the scores."""

import re
from pathlib import Path

from harness import Fixture, LlmcTest

GEMMA2 = Fixture("gemma2")
ATTENTION = re.compile(
    r"%heads = transformer.attention %query_rotated, (?P<operands>.* scale \S+)"
    r"( window (?P<window>\d+))? soft_cap (?P<cap>\S+) (?P<rest>.* : (?P<type>\S+),.*)"
)
# Each head's query grows by a factor of its own, which the region must take out again.
REGION = """
%factors = arith.constant dense<[1.0, 2.0, 0.25, 8.0]> : tensor<4xf32>
%column = arith.constant dense<[[1.0], [2.0], [0.25], [8.0]]> : tensor<4x1xf32>
%spread = transformer.broadcast %column : tensor<4x1xf32> to {type}
%grown = arith.mulf %query_rotated, %spread : {type}
%heads = transformer.attention %grown, {operands} per_head(%factors : tensor<4xf32>) scores {{
^capped(%score: f32, %at: f32, %from: f32, %factor: f32):
  %cap = arith.constant {cap} : f32
  %divisor = arith.mulf %cap, %factor : f32
  %ratio = arith.divf %score, %divisor : f32
  %bounded = math.tanh %ratio : f32
  %capped = arith.mulf %bounded, %cap : f32
  %window = arith.constant {window}.0 : f32
  %hidden = arith.constant 0xFF800000 : f32
  %distance = arith.subf %at, %from : f32
  %near = arith.cmpf olt, %distance, %window : f32
  %masked = arith.select %near, %capped, %hidden : f32
  transformer.yield %masked : f32
}} {rest}"""


def write_with_regions(test: LlmcTest) -> Path:
    path = test.scratch / "regions.mlir"
    test.llmc("import", GEMMA2.folder, "-o", path)
    text, count = ATTENTION.subn(
        lambda found: REGION.format(**found.groupdict(default="1000")), path.read_text()
    )
    test.assertEqual(count, 2)
    path.write_text(text)
    return path
