import pytest
import torch

from firemlops.models.heads.anchor_free import AnchorFreeHead
from firemlops.models.heads.anchors import compute_kmeans_anchors
from firemlops.models.heads.task_aligned import compute_task_aligned_loss


@pytest.mark.parametrize("logit_scale", [1, 1000])
def test_a_distance_is_the_mean_of_its_bins_at_any_logit_scale(logit_scale):
    logits = logit_scale * torch.randn(1, 64, 3, generator=torch.Generator().manual_seed(0))
    raw = {"boxes": logits, "scores": torch.zeros(1, 2, 3), "feats": [torch.zeros(1, 1, 1, 1)] * 3}
    xyxy, _ = AnchorFreeHead([1, 1, 1], 2).decode(raw)
    distances = logits[0].T.unflatten(1, (4, 16)).softmax(2) @ torch.arange(16.0)
    expected = (0.5 + distances * torch.tensor([-1, -1, 1, 1])) * torch.tensor([[8], [16], [32]])
    torch.testing.assert_close(xyxy[0], expected, atol=1e-3, rtol=1e-5)


def test_kmeans_finds_the_centroids_of_box_sizes():
    centroids = torch.tensor([[0.02, 0.03], [0.2, 0.1], [0.5, 0.8]])
    noise = torch.rand(300, 2, generator=torch.Generator().manual_seed(0))
    sizes = centroids.repeat_interleave(torch.tensor([150, 100, 50]), 0) * (0.9 + 0.2 * noise)
    torch.testing.assert_close(compute_kmeans_anchors(sizes, 3), centroids, rtol=0.03, atol=0)
    assert compute_kmeans_anchors(centroids[:1], 9).isfinite().all()


@pytest.mark.parametrize("is_smoke_labelled", [True, False])
@pytest.mark.parametrize("confidence", [1.0, 0.0])
def test_ultralytics_loss_still_uses_the_label_mask_and_confidence(confidence, is_smoke_labelled):
    """This fails if `v8DetectionLoss` stops calling the `bce` or `assigner` that we replace."""
    features = [torch.zeros(1, 1, side, side) for side in (8, 4, 2)]
    boxes = (-torch.arange(16.0).repeat(4))[None, :, None].repeat(1, 1, 84).requires_grad_()
    scores = torch.zeros(1, 2, 84, requires_grad=True)
    batch = {
        "img": torch.zeros(1, 3, 64, 64),
        "batch_idx": torch.zeros(1),
        "cls": torch.zeros(1, 1),
        "bboxes": torch.tensor([[0.5, 0.5, 0.4, 0.4]]),
        "confidence": torch.tensor([confidence]),
        "labelled": torch.tensor([[True, is_smoke_labelled]]),
    }
    raw = {"boxes": boxes, "scores": scores, "feats": features}
    compute_task_aligned_loss(raw, batch, (8, 16, 32)).backward()
    assert scores.grad[0, 0].any()
    assert scores.grad[0, 1].any() == is_smoke_labelled
    assert boxes.grad.any() == bool(confidence)
