"""Every mode of generation gives on a mesh what it gives on one rank."""

import json

from generation.checks import EXPECTED, LLAMA, PAGE, lengths_around, mixed_requests

from ranks.checks import RanksTest, bytes_by_group

MESHES = [
    ("--mesh", "batch=3"),
    ("--mesh", "batch=2,model=2"),
    ("--mesh", "batch=2,model=2", "--layout", "fsdp"),
]


class Modes(RanksTest):
    def test_tokens_and_scores_do_not_depend_on_the_mesh(self) -> None:
        requests = mixed_requests(lengths_around(PAGE), new_tokens=PAGE + 2, seed=3)
        alone = self.answers(self.compile(LLAMA), requests)
        for mesh in MESHES:
            with self.subTest(mesh):
                artifact = self.compile(LLAMA, "--max-batch", 6, *mesh)
                self.assert_same_but_for_ties(artifact, requests, alone, "--cache-tokens", 6 * PAGE)
                self.assert_scores(artifact, LLAMA)
                # One request at a time leaves all replicas but one idle.
                self.assertEqual(self.answers_in_turn(artifact, requests[:5]), alone[:5])

    def test_chat_is_streamed_once_and_ends_at_a_stop_string(self) -> None:
        [chat] = EXPECTED["chats"]
        folder = self.copy(LLAMA)
        config = {"chat_template": chat["template"]}
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
        system, user = (message["content"] for message in chat["messages"])
        artifact = self.compile(folder, "--mesh", "batch=2,model=2")
        run = ("run", artifact, "--max-new-tokens", len(chat["tokens"]), "--system", system)
        self.assertEqual(self.llmc(*run, *["--prompt", user] * 2), (chat["text"] + "\n") * 2)
        stop = chat["text"][-3:]
        reply = self.llmc(*run, "--prompt", user, f"--stop={stop}")
        self.assertEqual(reply, chat["text"].partition(stop)[0] + "\n")

    def test_a_run_moves_the_predicted_bytes(self) -> None:
        artifact = self.compile(LLAMA, *MESHES[-1])
        self.assert_decode_traffic_is_predicted(artifact)
        self.assertRegex(self.llmc("inspect", artifact), r"\d+ x +all_reduce +model .* layers\.\*")
        [figures] = self.lines("bench", artifact, "--batch", 4, "--new-tokens", 3, "--profile")
        self.assertEqual((figures["ranks"], figures["decode_batch"]), (4, 4))
        self.assertTrue(any("all_reduce" in str(row) for row in figures["profile"].values()))

    def test_a_train_step_moves_the_predicted_bytes(self) -> None:
        artifact = self.compile(LLAMA, "--train", "full", "--max-seq-len", 16, *MESHES[-1])
        [figures] = self.lines("bench", artifact)
        predicted = bytes_by_group(self.inspect(artifact)["collectives"])
        self.assertIn(("reduce_scatter", "batch"), predicted)
        self.assertEqual(bytes_by_group(figures["collectives"]), predicted)
