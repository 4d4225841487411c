"""What run, score and bench read and print."""

import json
import math
import os
import pty
import subprocess
import time
from pathlib import Path

from harness import BIN, NEW_TOKENS, Fixture

from generation.checks import LLAMA, GenerationTest

TEXT = LLAMA.expected["text"]


class Run(GenerationTest):
    def setUp(self) -> None:
        super().setUp()
        self.artifact = self.compile(LLAMA)
        self.run_words = ("run", self.artifact, "--max-new-tokens", NEW_TOKENS)

    def test_plain_text_is_streamed_in_order(self) -> None:
        prompts = ("--prompt", TEXT["prompt"], "--prompt", "[a,b]", "--prompt", TEXT["prompt"])
        texts = [line["text"] for line in self.lines(*self.run_words, *prompts)]
        self.assertEqual([texts[0], texts[2:]], [TEXT["text"], [TEXT["text"]]])
        self.assertEqual(self.llmc(*self.run_words, *prompts), "".join(f"{x}\n" for x in texts))

    def test_a_stop_string_cuts_the_text(self) -> None:
        stop = TEXT["text"][6:9]
        before = TEXT["text"][: TEXT["text"].index(stop)]
        words = (*self.run_words, "--prompt", TEXT["prompt"], "--stop", "é", f"--stop={stop}")
        [answer] = self.lines(*words)
        self.assertEqual((answer["text"], answer["finish_reason"]), (before, "stop"))
        self.assertEqual(answer["tokens"], TEXT["greedy"][: len(answer["tokens"])])
        self.assertEqual(self.llmc(*words), before + "\n")

    def test_the_artifacts_limit_ends_an_answer(self) -> None:
        words = (*self.run_words, "--input", self.requests([[1] * 70]))
        [answer] = self.lines(*words)
        self.assertEqual((len(answer["tokens"]), answer["finish_reason"]), (2, "length"))
        self.assertIn("limit of 72", self.attempt(*words).stderr)

    def test_files_as_people_save_them(self) -> None:
        lines = ['{"tokens": [1, 2]}', '{"prompt": "the cat", "temperature": 1, "seed": 3}']
        words = (*self.run_words, "--input", "-")
        expected = self.lines(*words, stdin="\n".join(lines) + "\n")
        self.assertEqual(len(expected), 2)
        path = self.scratch / "saved.jsonl"
        for text in (
            "\ufeff" + "\r\n".join(lines),
            "\r".join(lines),
            "\n \n".join(["", *lines, ""]),
        ):
            path.write_bytes(text.encode())
            self.assertEqual(self.lines(*self.run_words, "--input", path), expected)
        path.write_bytes("\n".join(lines).encode("utf-16"))
        self.assert_refused(["saved.jsonl", "UTF-16"], *self.run_words, "--input", path)

    def test_a_bad_request_fails_alone(self) -> None:
        good = LLAMA.expected["generate"][0]
        bad = {
            json.dumps({"tokens": [1] * 73}): ("73", "72"),
            '{"tokens": []}': ("empty", "72"),
            '{"tokens": [101]}': ("101", "0 to 100"),
            '{"tokens": [1': ("invalid JSON",),
            '{"tokens": [1], "top_p": 1.5}': ("top_p", "1.5", "0 to 1"),
            '{"tokens": [1], "max_tokens": 5}': ("max_tokens", "max_new_tokens"),
            '{"messages": [{"role": "user", "content": "a"}]}': ("template",),
        }
        text = "\r\n\r\n".join([*bad, json.dumps({"tokens": good["prompt"]})])
        done = self.attempt(*self.run_words, "--input", "-", "--json", stdin=text)
        *errors, last = map(json.loads, done.stdout.splitlines())
        self.assertEqual((done.returncode, last["tokens"]), (1, good["greedy"]))
        for place, (line, causes) in enumerate(zip(errors, bad.values(), strict=True)):
            for cause in (f"line {2 * place + 1}:", *causes):
                self.assertIn(cause, line["error"])
            self.assertIn(line["error"], done.stderr)

    def test_bad_flags_are_named(self) -> None:
        for *words, cause in (
            ("--temperature", "-1", "temperature is -1"),
            ("--temperature", "nan", "temperature is nan"),
            ("--top-k", "1.5", "expected an integer"),
            ("--seed", "-1", "--seed"),
            ("--threads", "0", "at least 1"),
            ("--num-beams", "5", "limit of 4"),
            ("--input", "-", "excludes"),
        ):
            self.assert_refused([cause], *self.run_words, "--prompt", "a", *words)
        self.assert_refused(["--prompt", "--input"], *self.run_words)
        self.assert_refused(
            ["gone.jsonl", "No such file"], *self.run_words, "--input", "gone.jsonl"
        )

    def test_a_full_disk_is_an_error_and_a_closed_pipe_is_not(self) -> None:
        words = (*self.run_words, "--input", self.requests([[1, 2]] * 5000), "--json")
        with open("/dev/full", "wb") as full:
            command = [str(word) for word in (BIN / "llmc-run", *words)]
            done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, check=False)
        self.assertEqual(done.returncode, 1)
        self.assertIn(b"No space left", done.stderr)
        with self.start(*words) as process:
            assert process.stdout and process.stderr
            process.stdout.readline()
            process.stdout.close()
            self.assertEqual((process.stderr.read(), process.wait()), ("", 0))

    def test_progress_shows_on_a_terminal(self) -> None:
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        with subprocess.Popen(
            [BIN / "llmc-run", *map(str, self.run_words), "--input", "-", "--json"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=terminal,
            env=self.environment | {"TERM": "xterm"},
        ) as process:
            os.close(terminal)
            assert process.stdin and process.stdout
            for _ in range(2):
                process.stdin.write(b'{"tokens": [1]}\n')
                process.stdin.flush()
                process.stdout.readline()
                time.sleep(0.35)  # The bar stays away from quick commands.
        self.assertIn(b"requests 1", os.read(screen, 4096))

    def peak_kibibytes(self, count: int) -> int:
        """Of a run whose first request is far slower than the rest."""
        slow = {"tokens": [1], "max_new_tokens": 71}
        rest = [{"tokens": [2] * 8, "max_new_tokens": 1}] * (count - 1)
        with self.start("run", self.artifact, "--input", "-", "--json") as process:
            assert process.stdin and process.stdout
            # `cat` feeds the pipe while this reads. It stays open, so the process stays alive.
            with subprocess.Popen(["cat", self.requests([slow, *rest])], stdout=process.stdin):
                for _ in range(count):
                    self.assertIn("tokens", process.stdout.readline())
            words = Path(f"/proc/{process.pid}/status").read_text().split()
        return int(words[words.index("VmHWM:") + 1])

    def test_memory_does_not_grow_with_the_number_of_requests(self) -> None:
        # The margin is under 60 bytes for each added request.
        self.assertLess(self.peak_kibibytes(10_000), self.peak_kibibytes(1000) + 512)


class Score(GenerationTest):
    def test_perplexity_follows_from_the_logprobs(self) -> None:
        rows = LLAMA.expected["score"]
        words = ("score", self.compile(LLAMA), "--input")
        path = self.requests([*(row["tokens"] for row in rows), [5]])
        *lines, lone = self.lines(*words, path)
        self.assertEqual(lone, {"logprobs": [], "perplexity": None})
        for line, row in zip(lines, rows, strict=True):
            mean = sum(row["logprobs"]) / len(row["logprobs"])
            self.assertAlmostEqual(math.log(line["perplexity"]), -mean, delta=1e-4)
        every = [logprob for row in rows for logprob in row["logprobs"]]
        total = self.llmc(*words, path).splitlines()[-1]
        self.assertIn(f"total: {len(every)} tokens", total)
        perplexity = float(total.split()[-1])
        self.assertAlmostEqual(math.log(perplexity), -sum(every) / len(every), delta=1e-4)


class Bench(GenerationTest):
    def setUp(self) -> None:
        super().setUp()
        config = self.scratch / "shape.json"
        config.write_bytes((Fixture("gpt2").folder / "config.json").read_bytes())
        self.artifact = self.compile(config)

    def test_a_config_alone_is_measured_with_random_weights(self) -> None:
        words = ("--batch", 3, "--prompt-len", 20, "--new-tokens", 30, "--temperature", 1)
        done = self.attempt("bench", self.artifact, *words, "--json")
        self.assertIn("random", done.stderr)
        got = json.loads(done.stdout)
        self.assertEqual((got["mode"], got["decode_batch"]), ("sampling", 3))
        self.assertAlmostEqual(got["decode_tokens_per_s"] * got["decode_step_ms"], 3 * 1000)
        self.assertAlmostEqual(
            got["decode_bandwidth_share"], got["decode_bandwidth"] / got["read_bandwidth"]
        )
        for key in ("prefill_tokens_per_s", "prefill_flops_per_s", "cache_bytes", "peak_rss_bytes"):
            self.assertGreater(got[key], 0, key)

    def test_integer_arithmetic_is_not_held_to_the_rate_of_f32(self) -> None:
        self.assertIn("MFU", self.llmc("bench", self.artifact))
        artifact = self.compile(Fixture("qwen2"), "--quantize", "int8", dtype="bf16")
        self.assertIsNone(self.lines("bench", artifact)[0]["prefill_mfu"])
        self.assertNotIn("MFU", self.llmc("bench", artifact))

    def test_requests_of_mixed_lengths_join_as_others_end(self) -> None:
        words = ("--batch", 2, "--requests", 9, "--prompt-len", 40, "--new-tokens", 20)
        [even] = self.lines("bench", self.artifact, *words)
        [mixed] = self.lines("bench", self.artifact, *words, "--shortest-prompt", 2)
        self.assertEqual((mixed["requests"], mixed["decode_batch"]), (9, 2))
        self.assertAlmostEqual(even["tokens_per_s"] * even["seconds"], 9 * 20)
        self.assertTrue(9 * 5 <= mixed["tokens_per_s"] * mixed["seconds"] < 9 * 20)
        self.assertTrue(1 / 9 < mixed["prompt_flops"] / even["prompt_flops"] < 1 / 2)

    def test_the_defaults_fit_a_small_artifact(self) -> None:
        self.assertIn("batch 1, 36 tokens in, 36 out, greedy", self.llmc("bench", self.artifact))

    def test_a_workload_beyond_the_artifact(self) -> None:
        self.assert_refused(
            ["--requests is 2"], "bench", self.artifact, "--batch=3", "--requests=2"
        )
        self.assert_refused(
            ["--shortest-prompt 37"], "bench", self.artifact, "--shortest-prompt=37"
        )
        self.assert_refused(["5", "limit of 4"], "bench", self.artifact, "--batch", 5)
        lengths = ("--prompt-len", 60, "--new-tokens", 13)
        self.assert_refused(["60", "13", "limit of 72"], "bench", self.artifact, *lengths)
