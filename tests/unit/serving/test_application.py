import io

from fastapi.testclient import TestClient
from torchvision.transforms.functional import to_pil_image

from pixward import Guard
from pixward_lab.serving.application import create_application
from pixward_lab.serving.settings import ServerSettings


def test_flagged_image_is_remembered_across_workers(digits):
    guard = Guard.load("mnist", memory_size=8)
    app = create_application(ServerSettings(worker_count=2, return_scores=True), guard)

    def detect_digit(index, threshold):
        guard.detector.threshold.fill_(threshold)
        to_pil_image(digits[0][index]).save(file := io.BytesIO(), "PNG")
        return client.post("/v1/detect", content=file.getvalue()).json()

    with TestClient(app) as client:
        first = detect_digit(0, -1e6)
        repeats = [detect_digit(0, 1e6) for _ in range(2)]  # idle workers take turns
        other = detect_digit(1, 1e6)
    assert [result["adversarial"] for result in (first, *repeats, other)] == [True, True, True, False]
    assert (other["score"], other["threshold"]) == (round(guard(digits[0][1:2]).scores.item(), 3), 1e6)
