"""The page that a run leaves beside its output, and the rates that it learns at."""

import re
from pathlib import Path

from training_harness import LLAMA, TrainingTest, losses


def points_of(page: str, series: str) -> list[tuple[float, ...]]:
    [points] = re.findall(f'<g class="{series}"><polyline points="([^"]*)"', page)
    return [tuple(map(float, point.split(","))) for point in points.split()]


class LossCurve(TrainingTest):
    def setUp(self) -> None:
        super().setUp()
        self.output = self.scratch / "<b>&tuned"
        self.page = Path(f"{self.output}.loss.html")
        self.words = self.command(self.compile_for("lora", LLAMA), "--lr", 0.01, "--batch", 1)

    def test_it_draws_a_resumed_run_from_its_start(self) -> None:
        words = (*self.words, "--eval-fraction", 0.3, "--eval-every", 2, "--resume")
        lines = self.lines(*words, "--steps", 4) + self.lines(*words, "--steps", 6)
        page, got = self.page.read_text(), losses(lines)
        self.assertEqual(len(points_of(page, "held-out")), 4)
        heights = [height for _, height in points_of(page, "training")]
        scale = (max(heights) - min(heights)) / (max(got) - min(got))
        for height, loss in zip(heights, got, strict=True):
            self.assertAlmostEqual(height, min(heights) + scale * (max(got) - loss), delta=0.2)
        self.assertIn(f"from {got[0]:.4f} to {got[-1]:.4f}", page)
        self.assertIn("<h1>Loss of &lt;b&gt;&amp;tuned</h1>", page)
        self.assertNotRegex(page, "<script|<link|src=|url\\(")

    def test_a_long_run_is_drawn_as_means(self) -> None:
        got = losses(self.lines(*self.words, "--steps", 1101))
        page = self.page.read_text()
        self.assertEqual(len(points_of(page, "training")), 551)
        self.assertIn(f"from {(got[0] + got[1]) / 2:.4f} to {got[-1]:.4f}", page)

    def test_it_replaces_no_other_file(self) -> None:
        self.page.write_text("mine")
        done = self.attempt(*self.words, "--steps", 1)
        self.assertEqual((done.returncode, self.page.read_text()), (0, "mine"))
        self.assertRegex(done.stderr, "warning: .*loss.html")

    def test_the_linear_schedule_is_that_of_transformers(self) -> None:
        lines = self.lines(*self.words, "--steps", 6, "--schedule", "linear", "--warmup-steps", 2)
        for line, share in zip(lines, [0, 0.5, 1, 0.75, 0.5, 0.25], strict=True):
            self.assertAlmostEqual(line["lr"], 0.01 * share)
