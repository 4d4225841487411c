"""Hub ids, against a hub that each test serves itself."""

import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fake_hub import REPOSITORY, FakeHub, Fault
from harness import Fixture, LlmcTest

INDEX = "model.safetensors.index.json"
WEIGHTS = "model.safetensors"


def files_of(fixture: str) -> dict[str, bytes]:
    paths = Fixture(fixture).folder.iterdir()
    return {path.name: path.read_bytes() for path in paths if path.name != "expected.json"}


class Hub(LlmcTest):
    def setUp(self) -> None:
        super().setUp()
        self.hub = self.enterContext(FakeHub(files_of("llama")).serving())
        # Nothing of the user's: no token, cache or proxy.
        kept = ("PATH", "LD_LIBRARY_PATH")
        self.environment = {name: os.environ[name] for name in kept if name in os.environ}
        self.environment |= {"HOME": str(self.scratch), "HF_ENDPOINT": self.hub.url + "/"}
        self.cache = self.scratch / ".cache/huggingface/hub/models--owner--tiny"

    def fetch(self, source: str = REPOSITORY) -> str:
        """Returns the messages."""
        done = self.attempt("import", source, "-o", "model.mlir")
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stderr

    def assert_not_fetched(self, *causes: str, source: str = REPOSITORY) -> None:
        self.assert_refused([source, *causes], "import", source, "-o", "model.mlir")

    def snapshot(self, commit: str = "a" * 40) -> dict[str, bytes]:
        folder = self.cache / "snapshots" / commit
        paths = (path for path in folder.rglob("*") if path.is_file())
        return {str(path.relative_to(folder)): path.read_bytes() for path in paths}

    def test_the_cache_has_the_standard_layout_and_only_what_is_needed(self) -> None:
        for name in ("added_tokens.json", "special_tokens_map.json", "chat_template.json"):
            self.hub.files[name] = b"{}"
        self.hub.files["additional_chat_templates/tool_use.jinja"] = b"{{ tools }}"
        needed = dict(self.hub.files)
        self.hub.files["additional_chat_templates/notes.txt"] = b"unwanted"
        extras = ("README.md", "pytorch_model.bin", "consolidated.safetensors", "onnx/config.json")
        self.hub.files |= dict.fromkeys(extras, b"unwanted")
        self.fetch()
        self.assertEqual(self.snapshot(), needed)
        self.assertEqual((self.cache / "refs/main").read_text(), "a" * 40)
        for name in needed:
            link = self.cache / "snapshots" / ("a" * 40) / name
            blobs = "../" * (2 + name.count("/")) + "blobs"
            self.assertEqual(link.readlink(), Path(blobs, self.hub.etag(name)))
        self.assertIn(
            f'transformer.model "{REPOSITORY}"', (self.scratch / "model.mlir").read_text()
        )

    def test_a_split_model_is_downloaded_and_runs(self) -> None:
        self.hub.files = files_of("llama-linear-biases")
        self.assert_scores(self.compile(REPOSITORY), Fixture("llama-linear-biases"))

    def test_one_file_is_preferred_to_old_shards(self) -> None:
        needed = self.hub.files
        shards = {n: data for n, data in files_of("llama-linear-biases").items() if "model" in n}
        self.assertIn(INDEX, shards)
        self.hub.files = shards | needed
        self.fetch()
        self.assertEqual(self.snapshot(), needed)

    def test_commits_of_64_digits(self) -> None:
        commit = self.hub.revisions["main"] = "d" * 64
        config = self.hub.files["config.json"]
        blob = b"blob %d\0" % len(config) + config
        self.hub.etags["config.json"] = hashlib.sha256(blob).hexdigest()
        self.fetch()
        self.assertEqual(self.snapshot(commit), self.hub.files)
        self.environment["HF_HUB_OFFLINE"] = "1"
        self.fetch()
        self.fetch(f"{REPOSITORY}@{commit}")

    def test_a_new_commit_downloads_only_what_changed(self) -> None:
        self.fetch()
        self.hub.requests.clear()
        self.fetch()
        self.assertEqual(len(self.hub.requests), 1)
        self.hub.revisions["main"] = "b" * 40
        self.hub.files["generation_config.json"] = b"{}"
        self.fetch()
        self.assertEqual([r.path for r in self.hub.downloads()], ["/blob/generation_config.json"])
        self.assertEqual(self.snapshot("b" * 40), self.hub.files)

    def test_revisions(self) -> None:
        self.hub.revisions["refs/pr/1"] = "c" * 40
        self.fetch(f"{REPOSITORY}@refs/pr/1")
        self.assertEqual((self.cache / "refs/refs/pr/1").read_text(), "c" * 40)
        self.fetch(f"{REPOSITORY}@{'a' * 40}")
        self.assertEqual(self.snapshot(), self.hub.files)
        self.assert_not_fetched("revision", source=f"{REPOSITORY}@v9")

    def test_variables_move_the_cache(self) -> None:
        for name, below in (
            ("XDG_CACHE_HOME", "huggingface/hub"),
            ("HF_HOME", "hub"),
            ("HF_HUB_CACHE", ""),
        ):
            self.environment[name] = str(self.scratch / name)
            self.fetch()
            self.assertTrue((self.scratch / name / below / self.cache.name / "refs/main").exists())

    def test_each_kind_of_request_is_retried(self) -> None:
        self.hub.faults = [
            Fault(429, "/api/", times=5),
            Fault(500, "/resolve/", "HEAD", times=5),
            Fault(502, "/blob/config.json", "HEAD", times=1),
            Fault(504, f"/blob/{WEIGHTS}", "GET", times=5),
        ]
        self.assertIn("HTTP 429; retry 5 of 5 in 0 s", self.fetch())
        self.assertEqual([fault.times for fault in self.hub.faults], [0] * 4)
        self.assertEqual(self.snapshot(), self.hub.files)

    def test_dropped_connections_are_retried(self) -> None:
        self.hub.faults = [Fault(0, "/api/", times=1)]
        self.hub.weight_bytes_a_request = len(self.hub.files[WEIGHTS]) // 10
        self.assertIn("retry 1 of 5 in 1 s", self.fetch())
        self.assertEqual(self.snapshot(), self.hub.files)

    def test_retries_end(self) -> None:
        for fault, requests, cause in (
            (Fault(503), 6, "503"),
            (Fault(400), 1, "400"),
            (Fault(503, headers={"Retry-After": "7200"}), 1, "wait of 7200 s"),
            (Fault(429, headers={"RateLimit": '"api";r=0;t=900'}), 1, "wait of 901 s"),
        ):
            self.hub.faults, self.hub.requests = [fault], []
            self.assert_not_fetched(cause)
            self.assertEqual(len(self.hub.requests), requests)

    def test_the_cache_serves_when_the_hub_cannot(self) -> None:
        self.fetch()
        self.hub.faults, self.hub.requests = [Fault(503)], []
        self.assertIn("using the cached", self.fetch())
        self.assertEqual(len(self.hub.requests), 1)
        self.hub.revisions["main"] = "b" * 40
        self.hub.files[WEIGHTS] += b" "
        for fault in (Fault(429, "/resolve/"), Fault(503, f"/blob/{WEIGHTS}")):
            self.hub.faults = [fault]
            self.assertIn("using the cached", self.fetch())
            self.assertEqual((self.cache / "refs/main").read_text(), "a" * 40)

    def test_the_cache_hides_no_fault_of_the_model(self) -> None:
        self.fetch()
        (self.cache / "snapshots" / ("a" * 40) / "generation_config.json").unlink()
        self.hub.faults = [Fault(503, "/resolve/")]
        self.assert_not_fetched("generation_config.json", "503")
        self.hub.faults = []
        self.hub.revisions["main"] = "b" * 40
        self.hub.files["config.json"] = b'{"model_type": "unheard-of"}'
        self.assert_not_fetched("unheard-of")
        self.hub.revisions.clear()
        self.assert_not_fetched("no such revision")

    def test_the_hub_gives_its_own_reason(self) -> None:
        self.environment["HF_TOKEN"] = "made-up"
        reason = "made-up has \x1b[2Jexpired"
        for fault in (
            Fault(401, "/resolve/", headers={"X-Error-Message": reason}),
            Fault(403, body=json.dumps({"error": reason}).encode()),
            Fault(400, body=reason.encode()),
        ):
            self.hub.faults = [fault]
            self.assert_not_fetched("the hub says: [token] has ?[2Jexpired")

    def test_a_corrupt_file_never_enters_the_cache(self) -> None:
        for name in ("config.json", WEIGHTS):
            self.hub.corrupted = {name: 2}
            self.assert_not_fetched(name, "hash", self.hub.etag(name))
            self.assertEqual(list(self.cache.glob(f"blobs/{self.hub.etag(name)}*")), [])
        self.hub.corrupted = {WEIGHTS: 1}
        self.fetch()
        self.assertEqual(self.snapshot(), self.hub.files)

    def test_a_file_of_more_bits_than_32_can_count_has_its_hash(self) -> None:
        self.hub.files["tokenizer.json"] = bytes(512 << 20 | 5)
        digest = "067afeb284bda066154edc29030dbfdb883432345edbb83b37c54f87fb33931e"  # sha256sum's.
        self.hub.etags = {"tokenizer.json": digest}
        self.fetch()
        self.assertEqual((self.cache / "blobs" / digest).stat().st_size, 512 << 20 | 5)

    def test_a_mirror_may_give_other_etags(self) -> None:
        plain = hashlib.sha1(self.hub.files[WEIGHTS]).hexdigest()
        self.hub.etags = {WEIGHTS: plain, "config.json": "5f3a-1c9"}
        self.fetch()
        self.assertEqual(self.snapshot(), self.hub.files)

    def test_offline_mode_asks_nothing(self) -> None:
        self.fetch()
        self.hub.requests.clear()
        self.environment["HF_HUB_OFFLINE"] = "True"
        self.assertEqual(self.fetch(), "")
        (self.cache / "blobs" / self.hub.etag(WEIGHTS)).unlink()
        self.assert_not_fetched("HF_HUB_OFFLINE")
        self.assertEqual(self.hub.requests, [])

    def interrupt(self) -> None:
        self.hub.weight_bytes_left = 30000
        self.assert_not_fetched(WEIGHTS, "30000", "resume")
        self.assertNotIn(WEIGHTS, self.snapshot())
        self.assertFalse((self.cache / "refs/main").exists())
        self.hub.weight_bytes_left = None
        self.hub.requests.clear()

    def test_an_interrupted_download_resumes(self) -> None:
        self.interrupt()
        self.fetch()
        self.assertEqual([request.range for request in self.hub.downloads()], ["bytes=30000-"])
        self.assertEqual(self.snapshot(), self.hub.files)
        self.assertEqual(list(self.cache.rglob("*.incomplete")), [])

    def test_a_server_without_ranges_starts_again(self) -> None:
        self.interrupt()
        self.hub.honours_ranges = False
        self.fetch()
        self.assertEqual(self.snapshot(), self.hub.files)

    def test_imports_at_the_same_time_download_once(self) -> None:
        with ThreadPoolExecutor() as pool:
            list(pool.map(self.fetch, [REPOSITORY] * 3))
        self.assertEqual(len(self.hub.downloads()), len(self.hub.files))
        self.assertEqual(self.snapshot(), self.hub.files)

    def test_the_token_goes_to_the_hub_alone(self) -> None:
        self.hub.token = "made-up"
        self.assert_not_fetched("gated", "HF_TOKEN")
        self.hub.requests.clear()
        self.environment["HF_TOKEN"] = "made-up"
        self.fetch()
        seen = {(request.to_storage, request.authorization) for request in self.hub.requests}
        self.assertEqual(seen, {(False, "Bearer made-up"), (True, None)})

    def test_the_token_file(self) -> None:
        self.hub.token = "made-up"
        self.cache.parents[1].mkdir(parents=True)
        (self.cache.parents[1] / "token").write_bytes(b"made-up\r\n")
        self.fetch()

    def test_remote_names_stay_inside_the_cache(self) -> None:
        config = self.hub.files["config.json"]
        outside = self.scratch / "outside.safetensors"
        for number, name in enumerate(("../" * 6 + outside.name, str(outside))):
            index = json.dumps({"weight_map": {"a": name}}).encode()
            self.hub.files = {"config.json": config, INDEX: index, name: b"stray"}
            self.hub.revisions["main"] = str(number) * 40
            self.assert_not_fetched("no file of the repository")
        self.hub.files = files_of("llama")
        self.hub.etags[WEIGHTS] = "../" * 5 + outside.name
        self.assert_not_fetched("ETag")
        self.hub.revisions["main"] = "../" * 5 + outside.name
        self.assert_not_fetched("no commit")
        self.assertEqual([path.name for path in self.scratch.iterdir()], [".cache"])

    def test_a_repository_that_cannot_be_used_costs_no_weights(self) -> None:
        self.assert_not_fetched("not found", "HF_TOKEN", source="owner/absent")
        whole = self.hub.files
        config = whole["config.json"]
        quantised = json.dumps(json.loads(config) | {"quantization_config": {"bits": 4}}).encode()
        for cause, files in (
            ("several GGUF", {"tiny.Q4_K_M.gguf": b"GGUF", "tiny.Q8_0.gguf": b"GGUF"}),
            ("save_pretrained", {"config.json": config, "pytorch_model.bin": b"PK"}),
            ("adapter", {"adapter_config.json": b"{}", "adapter_model.safetensors": b""}),
            ("quantised", whole | {"config.json": quantised}),
        ):
            self.hub.files = files
            self.assert_not_fetched(cause)
        self.assertFalse(any(request.to_storage for request in self.hub.requests))
