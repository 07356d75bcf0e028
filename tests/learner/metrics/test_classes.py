import numpy as np
import pytest

from unsal.learner.metrics.classes import METRIC_TITLES, compute_class_scores, compute_confusion_matrix


def test_scores_match_a_worked_example_with_void_spurious_and_absent_classes():
    true_classes, predicted = np.uint8([[0, 0, 0, 1, 1, 255]]), np.uint8([[0, 0, 1, 1, 2, 3]])
    scores = compute_class_scores(compute_confusion_matrix(predicted, true_classes, 4))
    expected = {"mean_iou": (2 / 3 + 1 / 3 + 0) / 3, "pixel_accuracy": 3 / 5, "mean_accuracy": (2 / 3 + 1 / 2) / 2}
    assert scores == pytest.approx(expected)


@pytest.mark.parametrize("class_count", [2, 21, 255])
def test_matrix_is_additive_and_scores_are_bounded_and_permutation_invariant(class_count):
    rng = np.random.default_rng(class_count)
    predicted, true_classes = rng.integers(class_count, size=(2, 30, 40), dtype=np.uint8)
    matrix = compute_confusion_matrix(predicted, true_classes, class_count)
    scores = compute_class_scores(matrix)
    assert matrix.sum() == true_classes.size
    top, bottom = (
        compute_confusion_matrix(predicted[rows], true_classes[rows], class_count)
        for rows in (slice(9), slice(9, None))
    )
    assert (matrix == top + bottom).all()
    assert 0 <= scores["mean_iou"] <= scores["mean_accuracy"] < 1
    permutation = rng.permutation(class_count)
    permuted_matrix = compute_confusion_matrix(permutation[predicted], permutation[true_classes], class_count)
    assert compute_class_scores(permuted_matrix) == pytest.approx(scores)
    perfect_matrix = compute_confusion_matrix(true_classes, true_classes, class_count)
    assert compute_class_scores(perfect_matrix) == dict.fromkeys(METRIC_TITLES, 1)
