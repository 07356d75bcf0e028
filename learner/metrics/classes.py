"""Semantic segmentation metrics. All derive from a confusion matrix, which can be summed over photos."""

import numpy as np

METRIC_TITLES = {"mean_iou": "Mean IoU", "pixel_accuracy": "Pixel accuracy", "mean_accuracy": "Mean accuracy"}


def compute_confusion_matrix(predicted_classes: np.ndarray, true_classes: np.ndarray, class_count: int) -> np.ndarray:
    """Count pixels by true class (row) and predicted class (column), ignoring true classes >= `class_count` (void)."""
    is_labelled = true_classes < class_count
    flat_indices = true_classes[is_labelled].astype(np.intp) * class_count + predicted_classes[is_labelled]
    return np.bincount(flat_indices, minlength=class_count**2).reshape(class_count, class_count)


def compute_class_scores(confusion_matrix: np.ndarray) -> dict[str, float]:
    """Return each metric of METRIC_TITLES, from a non-zero matrix. Means omit the classes whose score is 0 / 0."""
    correct_counts, true_counts = confusion_matrix.diagonal(), confusion_matrix.sum(axis=1)
    union_counts = true_counts + confusion_matrix.sum(axis=0) - correct_counts
    return {
        "mean_iou": float(np.mean(correct_counts[union_counts > 0] / union_counts[union_counts > 0])),
        "pixel_accuracy": float(correct_counts.sum() / true_counts.sum()),
        "mean_accuracy": float(np.mean(correct_counts[true_counts > 0] / true_counts[true_counts > 0])),
    }
