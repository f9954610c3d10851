import pytest


@pytest.fixture
def batch(digit_classifier, digits):
    """Seven correctly classified digits, their labels, and a wrong target class for each."""
    images, labels = digits
    indices = (digit_classifier(images).argmax(1) == labels).nonzero()[:7, 0]
    return images[indices], labels[indices], (labels[indices] + 3) % 10
