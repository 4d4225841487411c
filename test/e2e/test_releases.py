"""What each earlier release stored still opens, and gives the reference's answers."""

import json
import shutil
from pathlib import Path

from harness import Fixture, Json
from keep_release import RELEASES, interface
from training_harness import LOSS_TOLERANCE, TrainingTest, losses

MANIFESTS = {path.parent: json.loads(path.read_text()) for path in RELEASES.glob("*/manifest.json")}


class ReleaseTest(TrainingTest):
    def kept(self, section: str) -> list[tuple[Path, Json]]:
        found = [(folder, entry) for folder, whole in MANIFESTS.items() for entry in whole[section]]
        self.assertTrue(found)
        return found

    def assert_artifacts_work(self, target: str) -> None:
        kept = [pair for pair in self.kept("artifacts") if pair[1]["target"] == target]
        self.assertTrue(kept)
        for folder, entry in kept:
            artifact, fixture = folder / entry["file"], Fixture(entry["answers"])
            with self.subTest(release=folder.name, file=artifact.name):
                self.assertGreater(self.inspect(artifact)["dispatches"], 0)
                # A cached number halfway between two codes may go either way.
                if not entry.get("rounds_cache"):
                    self.assert_scores(artifact, fixture)
                self.assert_tokens(artifact, fixture)
                if kind := entry["trains"]:
                    self.assert_follows(kind, fixture, self.follow_recipe(artifact, kind, fixture))


class Releases(ReleaseTest):
    def test_models_compile(self) -> None:
        for folder, entry in self.kept("models"):
            fixture = Fixture(entry["answers"])
            flags = ("--weights", fixture.folder) if entry.get("needs_weights") else ()
            with self.subTest(release=folder.name, file=entry["file"]):
                self.assert_scores(self.compile(folder / entry["file"], *flags), fixture)

    def test_artifacts_serve_and_train(self) -> None:
        self.assert_artifacts_work("cpu")

    def test_saved_runs_resume_as_if_unbroken(self) -> None:
        for folder, entry in self.kept("saves"):
            with self.subTest(release=folder.name, folder=entry["folder"]):
                saved = self.scratch / folder.name / entry["folder"]
                shutil.copytree(folder / entry["folder"], saved)
                words = ("train", folder / entry["artifact"], "--data", folder / entry["data"])
                words += (*entry["flags"], "--steps", entry["steps"] + 3)
                unbroken = losses(self.lines(*words, "-o", self.output, "--overwrite"))
                resumed = losses(self.lines(*words, "-o", saved, "--resume"))
                for got, wanted in zip(resumed, unbroken[entry["steps"] :], strict=True):
                    self.assertAlmostEqual(got, wanted, delta=LOSS_TOLERANCE)

    def test_no_flag_function_or_op_has_gone(self) -> None:
        offered = interface()
        self.assertTrue(MANIFESTS)
        for folder, manifest in MANIFESTS.items():
            for place, names in manifest["interface"].items():
                with self.subTest(release=folder.name, place=place):
                    self.assertEqual(set(names) - set(offered.get(place, ())), set())
