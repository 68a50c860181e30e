"""The guide to choosing what to label."""

from tests.test_docs import empty_folder, run_examples  # noqa: F401


def test_the_guide_prints_what_it_shows(empty_folder):  # noqa: F811
    printed = run_examples("docs/labeling.md")
    assert any("labels/round-2.csv" in text for text in printed)
