"""The Python package, as pip installs it."""

import contextlib
import importlib
import itertools
import json
import math
import os
import subprocess
import sys
import tempfile
import textwrap
from array import array
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import python_package
from harness import NEW_TOKENS, ROOT, TOLERANCE, Fixture, LlmcTest
from serving.server import teach_to_chat
from training_harness import LOSS_TOLERANCE, REFERENCE, lora_flags

LLAMA = Fixture("llama")
TEXT = LLAMA.expected["text"]
ROWS = LLAMA.expected["generate"]
LIMITS = {"target": "cpu", "max_batch": 4, "max_seq_len": 72}
TWO_RANKS = ("mpirun", "-n", "2", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none")


class Package(LlmcTest):
    @classmethod
    def setUpClass(cls) -> None:
        global llmc
        cls.site = Path(cls.enterClassContext(tempfile.TemporaryDirectory(prefix="site é ")))
        python_package.install(cls.site)
        sys.path.insert(0, str(cls.site))
        llmc = importlib.import_module("llmc")
        cls.artifact = llmc.compile(LLAMA.folder, cls.site / "model.llmc", dtype="f32", **LIMITS)
        cls.model = cls.enterClassContext(llmc.Model(cls.artifact))

    def script(self, source: str, *launcher: str) -> str:
        path = self.scratch / "script.py"
        path.write_text("import llmc\n" + textwrap.dedent(source))
        environment = os.environ | {"PYTHONPATH": str(self.site)}
        words = [*launcher, sys.executable, path]
        return subprocess.check_output(words, env=environment, text=True, timeout=300)

    def test_it_is_typed_and_has_the_command(self) -> None:
        self.assertTrue((self.site / "llmc/py.typed").exists())
        printed = self.script("import sys; sys.argv[1:] = ['--version']; llmc._compiler.main()")
        self.assertIn(f"llmc {llmc.__version__} ", printed)

    def test_trains_on_any_iterable_as_pytorch_does_and_merges(self) -> None:
        reference = REFERENCE.expected
        recipe = {key.replace("-", "_"): value for key, value in reference["recipe"].items()}
        recipe |= {"lr": reference["rates"]["lora"], "adapter": REFERENCE.folder / "llama"}
        _, rank, _, targets = lora_flags(LLAMA)
        lora = {"train": "lora", "lora_rank": rank, "lora_targets": targets}
        artifact = llmc.compile(
            LLAMA.folder, self.scratch / "a.llmc", dtype="f32", **lora, **LIMITS
        )
        others = {"id": math.nan, "image": object(), "day": date(2020, 1, 1)}
        rows = ({"tokens": array("i", row), **others} for row in reference["rows"])
        heard, output = [], self.scratch / "tuned"
        steps = llmc.train(artifact, rows, output, on_step=heard.append, no_shuffle=True, **recipe)
        self.assertEqual(steps, heard)
        for step, loss in zip(steps, reference["lora llama"]["loss"], strict=True):
            self.assertAlmostEqual(step["loss"], loss, delta=LOSS_TOLERANCE)

        merged = llmc.merge(artifact, output, self.scratch / "merged", dtype="f32")
        with llmc.Model(self.artifact, weights=merged) as model:
            got = model.score(TEXT["prompt"]).perplexity
        with llmc.Model(self.artifact, adapter=output) as model:
            self.assertAlmostEqual(got / model.score(TEXT["prompt"]).perplexity, 1, places=4)

    def test_a_callback_that_raises_leaves_a_save_and_errors_name_the_row(self) -> None:
        artifact = llmc.compile(LLAMA.folder, self.scratch / "a.llmc", train="full", **LIMITS)
        rows, output = [{"tokens": [1, 2, 3]}], self.scratch / "tuned"
        with self.assertRaises(ZeroDivisionError):
            llmc.train(artifact, rows, output, steps=10**6, on_step=lambda _: 1 / 0)
        saved = json.loads((output / "training_state/run.json").read_text())["step"]
        steps = llmc.train(artifact, rows, output, steps=saved + 1, resume=True)
        self.assertEqual([step["step"] for step in steps], [saved + 1])
        with self.assertRaisesRegex(llmc.Error, "^data: row 2: .*5000"):
            llmc.train(artifact, [*rows, {"tokens": [1, 5000]}], self.scratch / "other")
        with self.assertRaisesRegex(TypeError, "row 1 is of type str"):
            llmc.train(artifact, {"train": rows}, self.scratch / "other")

    def test_generates_as_transformers_does(self) -> None:
        answer = self.model.generate(TEXT["prompt"], max_new_tokens=NEW_TOKENS)
        self.assertEqual((answer.text, answer.finish_reason), (TEXT["text"], "length"))
        for search, settings in {"greedy": {}, "beam": {"num_beams": 3}}.items():
            prompts = (row["prompt"] for row in ROWS)
            answers = self.model.generate_batch(prompts, max_new_tokens=NEW_TOKENS, **settings)
            self.assertEqual([each.tokens for each in answers], [row[search] for row in ROWS])

    def test_settings_mean_what_the_command_lines_do(self) -> None:
        sampling = {"temperature": 1.5, "top_k": 9, "top_p": 0.9, "min_p": 0.05, "seed": 2**63 + 1}
        for settings in (
            sampling | {"repetition_penalty": 1.5},
            {"num_beams": 3, "length_penalty": 2, "early_stopping": True, "eos_token_id": [6, 91]},
            {"stop": TEXT["text"][6:9], "top_k": None},
            {"eos_token_id": TEXT["greedy"][2]},
            {"ignore_eos": True, "eos_token_id": TEXT["greedy"][2]},
            {"min_new_tokens": 5, "eos_token_id": TEXT["greedy"][2], "typical_p": False},
            {"suppress_tokens": TEXT["greedy"][:1], "no_repeat_ngram_size": 1},
            {"begin_suppress_tokens": TEXT["greedy"][:1]},
            {"bad_words_ids": [TEXT["greedy"][1:3]]},
        ):
            path = self.requests([{"prompt": TEXT["prompt"], **settings}])
            [line] = self.lines("run", self.artifact, "--input", path)
            answer = self.model.generate(TEXT["prompt"], **settings)
            self.assertEqual({key: getattr(answer, key) for key in line}, line)

    def test_chats(self) -> None:
        folder = self.copy(LLAMA)
        (folder / "chat_template.jinja").write_text("{{ messages[0].content }} the mat")
        with contextlib.chdir(folder.parent):
            model = llmc.Model(self.artifact, weights=folder.name)
        with model:
            turn = {"role": "user", "content": TEXT["prompt"].removesuffix(" the mat")}
            self.assertEqual(model.generate([turn], max_new_tokens=24).tokens, TEXT["greedy"])
        with self.assertRaisesRegex(llmc.Error, "closed"):
            model.generate("a")

    def test_whole_conversations(self) -> None:
        template = self.scratch / "own.jinja"
        template.write_text(
            "{{ tools[0] | join }}{{ messages[0].tool_calls[0] | join }}{{ mode }}"
            "{% if add_generation_prompt %}?{% endif %}"
        )
        conversation = {
            "messages": [{"role": "assistant", "content": None, "tool_calls": [{"Z": 1, "A": 2}]}],
            "tools": [{"Y": 1, "B": 2}],
            "chat_template_kwargs": {"mode": "M"},
        }
        with llmc.Model(self.artifact, chat_template=template) as model:
            self.assertEqual(model.score(conversation), model.score("YBZAM"))
            answer = model.generate(conversation, max_new_tokens=1)
            self.assertEqual(answer.prompt_tokens, model.score("YBZAM?").tokens)

    def test_scores(self) -> None:
        rows = LLAMA.expected["score"]
        for score, row in zip(self.model.score_batch(r["tokens"] for r in rows), rows, strict=True):
            for got, wanted in zip(score.logprobs, row["logprobs"], strict=True):
                self.assertAlmostEqual(got, wanted, delta=TOLERANCE)
        [line] = self.lines("score", self.artifact, "--prompt", "a cat")
        self.assertAlmostEqual(self.model.score("a cat").perplexity / line["perplexity"], 1, 5)

    def test_streams_and_may_be_left(self) -> None:
        pieces = list(self.model.stream(TEXT["prompt"], max_new_tokens=NEW_TOKENS))
        self.assertEqual([piece.tokens for piece in pieces], [[id] for id in TEXT["greedy"]])
        left = self.model.stream(TEXT["prompt"])
        self.assertEqual(list(itertools.islice(left, 3)), pieces[:3])
        self.assertEqual(self.model.generate(TEXT["prompt"], max_new_tokens=24).text, TEXT["text"])
        left.close()

    def test_ctrl_c_cancels(self) -> None:
        """Uncancelled, the call would run for many minutes."""
        printed = self.script(f"""
            import signal
            model = llmc.Model({str(self.artifact)!r})
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.setitimer(signal.ITIMER_REAL, 1)
            try:
                model.generate_batch([[1]] * 50_000, num_beams=4)
            except KeyboardInterrupt:
                print(model.generate({TEXT["prompt"]!r}, max_new_tokens=24).text)
        """)
        self.assertEqual(printed, TEXT["text"] + "\n")

    def test_threads_share_a_model(self) -> None:
        with ThreadPoolExecutor(4) as pool:
            answers = pool.map(
                lambda row: self.model.generate(row["prompt"], max_new_tokens=24), ROWS
            )
            self.assertEqual([each.tokens for each in answers], [row["greedy"] for row in ROWS])

    def test_a_call_is_answered_while_a_stream_is_open(self) -> None:
        first, last = ROWS[0], ROWS[-1]
        stream = self.model.stream(first["prompt"], max_new_tokens=NEW_TOKENS)
        streamed = list(next(stream).tokens)
        for _ in range(2):
            answer = self.model.generate(last["prompt"], max_new_tokens=NEW_TOKENS, logprobs=True)
            self.assertEqual((answer.tokens, len(answer.logprobs)), (last["greedy"], NEW_TOKENS))
        self.assertEqual(answer.cached_tokens, 32)
        streamed += [token for piece in stream for token in piece.tokens]
        self.assertEqual(streamed, first["greedy"])

    def test_the_tokenizer_and_a_completions_score(self) -> None:
        tokens = self.model.tokenize("the cat sat")
        self.assertEqual(self.model.detokenize(tokens), "the cat sat")
        whole, end = self.model.score(tokens), self.model.score("the cat", " sat")
        self.assertEqual((end.tokens, len(end.logprobs)), (tokens, 3))
        self.assertAlmostEqual(sum(end.logprobs), sum(whole.logprobs[-3:]), delta=TOLERANCE)

    def test_formats_biases_and_alternatives(self) -> None:
        settings = {
            "response_format": {"type": "regex", "regex": "[0-9]{4}"},
            "logit_bias": {7: 100},
            "top_logprobs": 2,
        }
        answer = self.model.generate("the cat", **settings)
        self.assertEqual((answer.text, answer.finish_reason), ("7777", "stop"))
        self.assertEqual([len(top) for top in answer.top_logprobs], [2] * 4)
        streamed = [
            each for piece in self.model.stream("the cat", **settings) for each in piece.logprobs
        ]
        self.assertEqual(streamed, answer.logprobs)

    def test_tools_and_named_adapters(self) -> None:
        folder = self.copy(LLAMA)
        teach_to_chat(folder)
        artifact = llmc.compile(
            folder,
            self.scratch / "model.llmc",
            dtype="f32",
            adapters=1,
            lora_targets="all-linear",
            target="cpu",
        )
        adapter = Fixture("adapters/llama-plain")
        with llmc.Model(artifact, adapters={"own": adapter.folder}) as model:
            row = adapter.expected["score"][-1]
            self.assertAlmostEqual(
                model.score(row["tokens"], adapter="own").logprobs[-1],
                row["logprobs"][-1],
                delta=TOLERANCE,
            )
            chat = {
                "messages": [{"role": "user", "content": "hi"}],
                "tools": [{"function": {"name": "f"}}],
            }
            [call] = model.generate(chat, tool_choice="required").message["tool_calls"]
        self.assertEqual(call["function"], {"name": "f", "arguments": {}})

    def test_a_forked_child_is_refused_and_may_drop_the_model(self) -> None:
        printed = self.script(f"""
            import os
            model = llmc.Model({str(self.artifact)!r}, threads=2)
            before = model.score([1, 2, 3])
            if os.fork() == 0:
                try:
                    model.score([1, 2, 3])
                except llmc.Error as error:
                    print(error, flush=True)
                model.close()
                del model
                os._exit(0)
            print(os.wait()[1], model.score([1, 2, 3]) == before)
        """)
        self.assertEqual(printed, "a model does not survive fork; load it in the child\n0 True\n")

    def test_a_perplexity_too_large_for_a_float_is_infinite(self) -> None:
        self.assertEqual(llmc.Score([1, 2], [-800.0]).perplexity, math.inf)

    def test_code_for_old_processors_finds_its_helpers(self) -> None:
        """Python does not put the library's own dependencies in the global scope."""
        for dtype in ("f16", "bf16"):
            path = self.scratch / "old.llmc"
            llmc.compile(LLAMA.folder, path, dtype=dtype, arch="x86-64", no_fusion=True, **LIMITS)
            [line] = self.lines("run", path, "--prompt", "a", "--max-new-tokens", 4)
            self.assertEqual(llmc.Model(path).generate("a", max_new_tokens=4).text, line["text"])

    def test_applies_an_adapter(self) -> None:
        adapter = ROOT / "test/fixtures/adapters/llama-plain"
        [line] = self.lines("run", self.artifact, "--prompt", "a", "--adapter", adapter)
        self.assertEqual(
            llmc.Model(self.artifact, adapter=adapter).generate("a").text, line["text"]
        )

    def test_refusals(self) -> None:
        pictured = {"role": "user", "content": [{"type": "image"}]}
        for kind, cause, call in (
            (llmc.Error, "image", lambda: self.model.generate([pictured])),
            (llmc.Error, "tool_choice", lambda: self.model.generate({"tool_choice": "auto"})),
            (llmc.Error, "absent.llmc", lambda: llmc.Model("absent.llmc")),
            (llmc.Error, "f64", lambda: llmc.compile(LLAMA.folder, dtype="f64")),
            (llmc.Error, "73 tokens", lambda: list(self.model.stream([1] * 73))),
            (llmc.Error, "4294967297", lambda: self.model.score([2**32 + 1, 2])),
            (llmc.Error, "NUL", lambda: self.model.generate("a\0b")),
            (llmc.Error, "empty", lambda: self.model.generate([])),
            (llmc.Error, "top_p", lambda: self.model.generate("a", top_p=2)),
            (TypeError, "top_q", lambda: self.model.generate("a", top_q=1)),
            (TypeError, "batch", lambda: self.model.generate(["a", "b"])),
            (TypeError, "list of prompts", lambda: self.model.generate_batch("ab")),
        ):
            with self.assertRaisesRegex(kind, cause):
                call()

    def test_flops(self) -> None:
        report = llmc.flops("gpt2", phase="train", seq_len=64, lora_targets=[], mesh={})
        self.assertEqual(report["parameters"], 124_439_808)
        printed = self.llmc("flops", "gpt2", "--phase", "train", "--seq-len", 64, "--json")
        self.assertEqual(report, json.loads(printed))

    def test_a_sharded_model_needs_its_ranks_and_joins_them(self) -> None:
        path = self.scratch / "sharded.llmc"
        llmc.compile(LLAMA.folder, path, dtype="f32", mesh={"model": 2}, **LIMITS)
        with self.assertRaisesRegex(llmc.Error, "mpirun"):
            llmc.Model(path)
        printed = self.script(
            f"""
            with llmc.Model({str(path)!r}) as model:
                try:
                    model.generate_batch([[1] * 73])
                except llmc.Error:
                    print("refused on", model.info.rank)
                for answer in model.generate_batch([{TEXT["prompt"]!r}], max_new_tokens=24):
                    print(answer.text)
            """,
            *TWO_RANKS,
        )
        self.assertEqual(printed.splitlines(), ["refused on 0", TEXT["text"]])

    def test_a_program_may_start_and_end_mpi_itself(self) -> None:
        path = self.scratch / "sharded.llmc"
        llmc.compile(LLAMA.folder, path, dtype="f32", mesh={"model": 2}, **LIMITS)
        printed = self.script(
            f"""
            import ctypes, time
            mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
            thread_multiple = 3
            mpi.MPI_Init_thread(None, None, thread_multiple, ctypes.byref(ctypes.c_int()))
            with llmc.Model({str(path)!r}) as model:
                answers = model.generate_batch([{TEXT["prompt"]!r}], max_new_tokens=24)
            mpi.MPI_Finalize()
            time.sleep(0.5)  # Several heartbeats would be due.
            for answer in answers:
                print(answer.text)
            """,
            *TWO_RANKS,
        )
        self.assertEqual(printed.splitlines(), [TEXT["text"]])
