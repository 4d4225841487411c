"""Small hand-written models, and the checks of their integer arithmetic that both targets share."""

import math
from pathlib import Path

from harness import TOLERANCE, LlmcTest, Word

FRAME = """!ids = tensor<?x?xi32>
!x = tensor<?x?x8xf32>
!n = tensor<?x?x8xi32>
!w = tensor<8x8xf32>
transformer.model "m" max_positions 16 dtype f32
{before}
func.func @forward(%t: !ids) -> !x {{
  %p = transformer.positions : !ids
  %w = transformer.weight "w" : !w
  %x = transformer.embedding %t, %w : !ids, !w
  %true = arith.cmpi eq, %t, %t : !ids
  %one = arith.extui %true : tensor<?x?xi1> to !ids
  {body}
  return %y : !x
}}
"""
PLAIN = "%y = math.tanh %x : !x"
# The logits are 0, 0.1, 0.2 and so on, times the integer %q.
SCALED_RAMP = """
  %real = arith.sitofp %q : !ids to tensor<?x?xf32>
  %wide = transformer.broadcast %real : tensor<?x?xf32> to !x
  %steps = arith.constant dense<[0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7]> : tensor<8xf32>
  %ramp = transformer.broadcast %steps : tensor<8xf32> to !x
  %y = arith.mulf %wide, %ramp : !x
"""
GUARDED_DIVISIONS = """
  %zero = arith.subi %t, %t : !ids
  %next = arith.addi %p, %one overflow<nsw> : !ids
  %a = arith.divsi %t, %next : !ids
  %bounded = arith.maxsi %t, %one : !ids
  %b = arith.remui %p, %bounded : !ids
  %none = arith.cmpi eq, %t, %zero : !ids
  %other = arith.select %none, %one, %t : tensor<?x?xi1>, !ids
  %c = arith.floordivsi %p, %other : !ids
  %sum = arith.addi %a, %b : !ids
  %twice = arith.shli %c, %one : !ids
  %q = arith.subi %sum, %twice : !ids
"""
# No range shows that 2t - 7 is never zero, nor that a zero token's quotient is not used.
UNPROVED = """
  %zero = arith.subi %t, %t : !ids
  %two = arith.addi %one, %one : !ids
  %eight = arith.shli %two, %two : !ids
  %seven = arith.subi %eight, %one : !ids
  %twice = arith.muli %t, %two : !ids
  %odd = arith.subi %twice, %seven : !ids
  %a = arith.floordivsi %p, %odd : !ids
  %rest = arith.remui %p, %t : !ids
  %none = arith.cmpi eq, %t, %zero : !ids
  %b = arith.select %none, %two, %rest : tensor<?x?xi1>, !ids
  %count = arith.muli %t, %eight : !ids
  %high = arith.shli %one, %count : !ids
  %c = arith.minui %high, %one : !ids
  %minus = arith.subi %zero, %one : !ids
  %sign = arith.shrsi %minus, %count : !ids
  %ab = arith.addi %a, %b : !ids
  %abc = arith.addi %ab, %c : !ids
  %q = arith.muli %abc, %sign : !ids
"""
# Each is undefined at the token 0 alone, and has a body and the functions before it.
POISONED = {
    "a quotient": ("%q = arith.divsi %p, %t : !ids" + SCALED_RAMP, ""),
    "behind a view and a maximum": (
        """%q = arith.remui %p, %t : !ids
        %real = arith.sitofp %q : !ids to tensor<?x?xf32>
        %wide = transformer.broadcast %real : tensor<?x?xf32> to !x
        %z = arith.maxnumf %wide, %x : !x
        %y = transformer.linear %z, %w : !x, !w""",
        "",
    ),
    "ids from the second application of a layer": (
        """%a = transformer.layer 0 @f(%one) : (!ids) -> !ids
        %b = transformer.layer 1 @f(%t) : (!ids) -> !ids
        %c = arith.muli %a, %b : !ids
        %y = transformer.layer 2 @g(%c) : (!ids) -> !x""",
        """func.func private @f(%d: !ids) -> !ids {
          %q = arith.divui %d, %d : !ids
          return %q : !ids }
        func.func private @g(%ids: !ids) -> !x {
          %w = transformer.weight "w" : !w
          %y = transformer.embedding %ids, %w : !ids, !w
          return %y : !x }""",
    ),
    "ids from NaN": (
        """%a = arith.sitofp %t : !ids to tensor<?x?xf32>
        %b = arith.divf %a, %a : tensor<?x?xf32>
        %q = arith.fptosi %b : tensor<?x?xf32> to !ids
        %y = transformer.embedding %q, %w : !ids, !w""",
        "",
    ),
}
CONVERSIONS = """
  %odd = arith.constant dense<[0.0, 1.9, -1.9, 3.0e9, -3.0e9, 0x7F800000, 0x7FC00000, 6.0]>
      : tensor<8xf32>
  %spread = transformer.broadcast %odd : tensor<8xf32> to !x
  %whole = arith.fptosi %spread : !x to !n
  %five = transformer.splat 5.0 : !x
  %divisor = arith.fptosi %five : !x to !n
  %rest = arith.remsi %whole, %divisor : !n
  %y = arith.sitofp %rest : !n to !x
"""


def write_model(test: LlmcTest, body: str = PLAIN, before: str = "") -> Path:
    path = test.scratch / "written.mlir"
    path.write_text(FRAME.format(before=before, body=body))
    return path


def check_integers(test: LlmcTest, target: str, *flags: Word) -> None:
    def quotients(token: int, position: int) -> list[float]:
        bounded = max(token, 1)
        factor = token // (position + 1) + position % bounded - 2 * (position // bounded)
        return [factor * column / 10 for column in range(8)]

    def unproved(token: int, position: int) -> list[float]:
        rest = position % token if token else 2
        factor = -(position // (2 * token - 7) + rest + (8 * token < 32))
        return [factor * column / 10 for column in range(8)]

    saturated = [math.fmod(each, 5) for each in (0, 1, -1, 2**31 - 1, -(2**31), 2**31 - 1, 0, 6)]
    row = [7, 0, 5, 0, 3, 1, 2, 6, 4, 3]
    for body, logits_at in (
        (GUARDED_DIVISIONS + SCALED_RAMP, quotients),
        (UNPROVED + SCALED_RAMP, unproved),
        (CONVERSIONS, lambda token, position: saturated),
    ):
        model = write_model(test, body)
        artifact = test.compile(
            model, "--random-weights", "--max-seq-len", 16, *flags, target=target
        )
        [answer] = test.lines("score", artifact, "--input", test.requests([row]))
        test.assertEqual(len(answer["logprobs"]), len(row) - 1)
        for position, got in enumerate(answer["logprobs"]):
            logits = logits_at(row[position], position)
            wanted = logits[row[position + 1]] - math.log(sum(map(math.exp, logits)))
            test.assertAlmostEqual(got, wanted, delta=TOLERANCE)


def check_poison(test: LlmcTest, target: str, *flags: Word) -> None:
    for name, (body, before) in POISONED.items():
        with test.subTest(name):
            model = write_model(test, body, before)
            artifact = test.compile(
                model, "--random-weights", "--max-seq-len", 16, *flags, target=target
            )
            [answer] = test.lines("score", artifact, "--input", test.requests([[7, 5, 3]]))
            test.assertTrue(all(-math.inf < each < 0 for each in answer["logprobs"]), answer)
            rows = test.requests([[7, 0, 3]])
            test.assert_refused(["position 1", "not finite"], "score", artifact, "--input", rows)
