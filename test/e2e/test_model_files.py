"""No .mlir file crashes the compiler: each is compiled, or refused with its cause."""

from harness import Fixture, LlmcTest
from written_models import PLAIN, SCALED_RAMP, check_integers, check_poison, write_model

COMPILE = ("compile", "--target", "cpu", "--random-weights")


def noted(attribute: str) -> str:
    return f"%y = math.tanh %x {{my.note = {attribute}}} : !x"


def chain(length: int, op: str) -> str:
    """`op` takes its operand as {} and its place in the chain as {place}."""
    names = ["%x", *(f"%v{place}" for place in range(length - 1)), "%y"]
    return "\n".join(f"{names[at + 1]} = {op.format(names[at], place=at)}" for at in range(length))


def aliases(count: int, first: str, step: str, sign: str = "#") -> str:
    """`step` takes the alias before it as {0}."""
    later = (f"{sign}a{at + 1} = {step.format(f'{sign}a{at}')}" for at in range(count))
    return "\n".join([f"{sign}a0 = {first}", *later])


def function(name: str, body: str) -> str:
    return f"func.func private @{name}(%x: !x) -> !x {{\n{body}\nreturn %y : !x\n}}\n"


def doubling_calls(levels: int) -> str:
    """@f{n} has 2^n ops."""
    return function("f0", PLAIN) + "".join(
        function(f"f{level + 1}", chain(2, f"call @f{level}({{}}) : (!x) -> !x"))
        for level in range(levels)
    )


def layers(count: int, callee: str) -> str:
    return chain(count, f"transformer.layer {{place}} @{callee}({{}}) : (!x) -> !x")


class ModelFileTest(LlmcTest):
    def refuses(self, cause: str, body: str = PLAIN, before: str = "") -> None:
        with self.subTest(cause):
            self.assert_refused([cause], *COMPILE, write_model(self, body, before))

    def takes(self, body: str = PLAIN, before: str = "") -> None:
        self.llmc("flops", write_model(self, body, before), "--target", "cpu")


class Text(ModelFileTest):
    def test_every_command_checks_it(self) -> None:
        model = write_model(self, noted(f"affine_map<(i) -> ({'-' * 100_000}i)>"))
        for words in (COMPILE, ("flops",), ("plan", "--devices", "2")):
            self.assert_refused(["written.mlir:13:", "limit of 1024 tokens"], *words, model)

    def test_affine_expressions(self) -> None:
        self.takes(noted(f"affine_map<(i) -> ({'-' * 1000}i)>"))
        self.takes(noted("affine_set<(i) : (i >= 0, i <= 9)>"))
        self.refuses("1024 tokens", noted(f"affine_set<(i)[n] : (i{' mod n' * 100_000} >= 0)>"))

    def test_nesting(self) -> None:
        # The function's body and the dictionary are two levels.
        self.takes(noted("[" * 254 + "]" * 254))
        for deep in (
            "[" * 255 + "]" * 255,
            "tuple<" * 100_000,
            "[affine_set<(i) : (i >= 0)>, " * 100_000,
            "// A carriage return ends this.\r" + "[" * 100_000,
        ):
            self.refuses("limit of 256", noted(deep))
        self.refuses("limit of 256", "builtin.module {" * 100_000)
        self.refuses("cannot hold a comment", noted("#arith.fastmath<none // >\n>"))

    def test_aliases(self) -> None:
        self.takes(noted("#a200"), aliases(200, "1", "[{0}]"))
        self.refuses("limit of 256", before=aliases(100_000, "1", "[{0}]"))
        self.refuses("limit of 256", before=aliases(100_000, "f32", "tuple<{0}>", "!"))
        self.refuses("limit of 256", before=aliases(100_000, "loc(unknown)", 'loc("n"({0}))'))
        self.refuses("1 MiB", before=aliases(64, "1", "[{0}, {0}]"))
        many = noted("[" + ", ".join(["#a14"] * 4000) + "]")
        self.refuses("256 MiB", many, aliases(14, "1", "[{0}, {0}]"))

    def test_what_the_parser_does_not_check(self) -> None:
        self.refuses("result number", "%y = math.tanh %x#4000000000 : !x")
        self.refuses("1024 characters", noted("9" * 1_000_000))
        self.refuses("'i16777215' cannot", noted("dense<-1> : tensor<4xi16777215>"))
        self.refuses("'index' cannot", noted("array<index: 1>"))
        self.refuses("'index' cannot", noted("array<!a1: 1>"), aliases(1, "index", "{0}", "!"))
        self.refuses("complex number", noted("dense<[(1, 2), (3, 4)]> : tensor<2xi32>"))
        self.refuses("'!llvm.ptr' cannot", noted("!llvm.ptr"))
        self.refuses("resources", before="{-# dialect_resources: {} #-}")
        self.refuses("'affine.load' op cannot", f"%y = affine.load %x[{'-' * 100_000}1] : !x")
        self.refuses("'exec.wait' op cannot", '"exec.wait"() : () -> ()')
        self.refuses("escapes", r'"exec\2Ewait"() : () -> ()')

    def test_names_comments_and_strings_mean_nothing(self) -> None:
        self.takes(noted("affine_map<(i0, i1) -> (i1, i0)>"))
        self.takes(noted('1, tensor.dim = "{-# ((( // \\" sparse<"') + ' // "{-# ((( i0')
        model = write_model(self)
        model.write_bytes(b"\xef\xbb\xbf" + model.read_bytes().replace(b"\n", b" //\r\n"))
        self.llmc("flops", model)

    def test_bytecode(self) -> None:
        (self.scratch / "m.mlir").write_bytes(b"ML\xefR\x0dMLIR\x00" + b"\xff" * 64)
        self.assert_refused(["m.mlir is MLIR bytecode"], *COMPILE, "m.mlir")

    def test_generic_attention_may_omit_its_region(self) -> None:
        llama, path = Fixture("llama"), self.scratch / "generic.mlir"
        self.llmc("import", llama.folder, "-o", path)
        text = self.llmc(path, "--mlir-print-op-generic", program="llmc-opt")
        self.assertIn(" ({\n    })", text)
        path.write_text(text.replace(" ({\n    })", ""))
        self.assert_scores(self.compile(path), llama)

    def test_the_generic_form_with_locations(self) -> None:
        flags = ("--mlir-print-op-generic", "--mlir-print-debuginfo")
        body = '%y = transformer.activation silu %x : !x loc("a \\22name\\22"("a.py":1:2))'
        self.llmc(write_model(self, body), *flags, "-o", "generic.mlir", program="llmc-opt")
        self.llmc("flops", "generic.mlir")


class Sizes(ModelFileTest):
    def test_layers(self) -> None:
        self.takes(layers(4096, "f0"), doubling_calls(0))
        self.refuses("4096 layers", layers(4097, "f0"), doubling_calls(0))

    def test_ops(self) -> None:
        self.refuses("limit of 100000 ops", before=doubling_calls(40))
        self.refuses("1000000 ops in all its layers", layers(1000, "f10"), doubling_calls(10))

    def test_long_chains(self) -> None:
        view = "transformer.slice {} from 0 to 8 : !x"
        self.llmc(*COMPILE, write_model(self, chain(256, view)), "--train", "full")
        self.refuses("256 reshapes, slices and broadcasts", chain(257, view))
        body = "%z = transformer.linear %x, %w : !x, !w\n%y = call @f10(%z) : (!x) -> !x"
        fused = self.llmc(
            *COMPILE, write_model(self, body, doubling_calls(10)), "--compile-to", "fuse"
        )
        self.assertIn("the epilogue is full", fused)

    def test_huge_tensors(self) -> None:
        stack = "tensor<16777216x1x1xf32>"
        inner = function("f", f'%s = transformer.weight "{{expert}}" : {stack}\n{PLAIN}')
        inner = inner.replace("-> !x", f"-> (!x, {stack})").replace(
            "return %y : !x", f"return %y, %s : !x, {stack}"
        )
        body = f"%y, %s = transformer.layer 0 @f(%x) : (!x) -> (!x, {stack})"
        self.refuses("4000000 matrices", body, inner)

        huge = "tensor<?x?x65536x16777216xf32>"
        body = f"""%a = transformer.splat 1.0 : {huge}
            transformer.layer 0 @f(%a) : ({huge}) -> ()
            {PLAIN}"""
        before = f"func.func private @f(%a: {huge}) {{ return }}"
        model = write_model(self, body, before)
        sizes = ("--train", "full", "--batch", 4096, "--seq-len", 4096)
        self.assert_refused(["2^60 bytes"], "flops", model, *sizes)

    def test_a_layer_in_a_nested_module(self) -> None:
        nested = """builtin.module {
            func.func @inner() { return }
            func.func @outer() { transformer.layer 0 @inner() : () -> () return } }"""
        self.refuses("cannot be part of a model", nested + PLAIN)

    def test_a_scale_that_overflows(self) -> None:
        model = write_model(self, "%y = transformer.embedding %t, %w scale 1.0e5 : !ids, !w")
        self.assert_refused(["scale", "not finite", "f16"], *COMPILE, model, "--dtype", "f16")


class NotANumber(ModelFileTest):
    def test_no_op_of_the_dialect_turns_it_into_a_number(self) -> None:
        spoiled = """%odd = arith.constant dense<[0.0, 1.0, 0x7FC00000, 3.0, 4.0, 5.0, 6.0, 7.0]>
                : tensor<8xf32>
            %z = transformer.bias %x, %odd : !x, tensor<8xf32>
            """
        for body in (
            "%y = transformer.activation relu %z : !x",
            """%most = transformer.reduce max %z : !x
            %y = transformer.broadcast %most : tensor<?x?x1xf32> to !x""",
        ):
            model = write_model(self, spoiled + body)
            artifact = self.compile(model, "--random-weights", "--max-seq-len", 16)
            rows = self.requests([[1, 2]])
            self.assert_refused(["not finite"], "score", artifact, "--input", rows)


class Integers(ModelFileTest):
    def test_what_is_defined_is_computed(self) -> None:
        check_integers(self, "cpu")

    def test_poison_fails_its_request(self) -> None:
        check_poison(self, "cpu")

    def test_a_divisor_that_is_always_zero(self) -> None:
        for op in ("divsi", "divui", "remsi", "remui", "ceildivsi", "ceildivui", "floordivsi"):
            body = f"%zero = arith.subi %t, %t : !ids\n%q = arith.{op} %one, %zero : !ids"
            self.refuses(f"'arith.{op}' op is an integer division by zero", body + SCALED_RAMP)

    def test_a_proved_divisor_is_not_checked(self) -> None:
        for divisor, checked in (("%one", False), ("%t", True)):
            model = write_model(self, f"%q = arith.remui %p, {divisor} : !ids" + SCALED_RAMP)
            text = self.llmc(*COMPILE, model, "--compile-to", "input")
            self.assertEqual("arith.divf" in text, checked)

    def test_flags_that_promise_are_dropped(self) -> None:
        body = "%q = arith.muli %t, %t overflow<nsw> : !ids" + SCALED_RAMP
        model = write_model(self, body.replace("%ramp : !x", "%ramp fastmath<nnan> : !x"))
        text = self.llmc(*COMPILE, model, "--compile-to", "input")
        self.assertIn("arith.muli", text)
        self.assertNotRegex(text, "nsw|nnan")
