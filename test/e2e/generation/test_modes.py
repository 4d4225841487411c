"""Every mode of generation gives transformers' answers on the CPU, however it is batched."""

import json

from harness import Fixture

from generation.checks import EXPECTED, LLAMA, PAGE, GenerationTest, lengths_around, mixed_requests


class Modes(GenerationTest):
    def test_searches(self) -> None:
        self.assert_searches(self.compile(LLAMA))

    def test_samplers(self) -> None:
        artifact = self.compile(LLAMA, "--max-batch", 16)
        for case in EXPECTED["samplers"]:
            with self.subTest(case["request"]):
                self.assert_drawn_alike(artifact, case, draws=3000)

    def test_tokens_depend_on_neither_buckets_nor_neighbours_nor_eviction(self) -> None:
        requests = mixed_requests(lengths_around(7, PAGE), new_tokens=2 * PAGE + 2, seed=1)
        self.assert_independent(requests, (0, 7, 16), target="cpu")

    def test_a_seed_repeats_a_run_and_no_seed_does_not(self) -> None:
        artifact = self.compile(LLAMA)
        requests = [{"tokens": [1, 2], "temperature": 2, "max_new_tokens": 30}] * 2
        seeded = self.answers(artifact, requests, "--seed", 4)
        self.assertEqual(self.answers(artifact, requests, "--seed", 4), seeded)
        self.assertNotEqual(self.answers(artifact, requests, "--seed", 5), seeded)
        self.assertNotEqual(seeded[0], seeded[1])
        self.assertNotEqual(self.answers(artifact, requests), self.answers(artifact, requests))

    def test_a_requests_own_seed_decides_its_draws_in_any_place(self) -> None:
        artifact = self.compile(LLAMA)
        request = {"tokens": [1, 2], "temperature": 2, "max_new_tokens": 30, "seed": 4}
        [alone] = self.answers(artifact, [request])
        among = self.answers(artifact, [request | {"seed": 5}, request, request], "--seed", 6)
        self.assertEqual([answer == alone for answer in among], [False, True, True])

    def test_the_checkpoint_gives_the_defaults(self) -> None:
        fixture = Fixture("gpt2")
        folder = self.copy(fixture)
        eos = fixture.expected["eos_token_id"]
        self.edit_json(folder / "generation_config.json", eos_token_id=eos, num_beams=3)
        artifact = self.compile(folder)
        self.assert_tokens(artifact, fixture, answer="beam", section="generate_with_eos")
        self.assert_tokens(artifact, fixture, "--num-beams", 1, section="generate_with_eos")
        self.assert_tokens(artifact, fixture, "--ignore-eos", answer="beam")

    def test_chat(self) -> None:
        [chat] = EXPECTED["chats"]
        folder = self.copy(LLAMA)
        config = {"chat_template": chat["template"]}
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
        run = ("run", self.compile(folder), "--max-new-tokens", len(chat["tokens"]))
        [answer] = self.lines(*run, "--input", self.requests([{"messages": chat["messages"]}]))
        self.assertEqual((answer["tokens"], answer["text"]), (chat["tokens"], chat["text"]))
        system, user = (message["content"] for message in chat["messages"])
        reply = self.llmc(*run, "--chat", "--system", system, "--prompt", user)
        self.assertEqual(reply, chat["text"] + "\n")
