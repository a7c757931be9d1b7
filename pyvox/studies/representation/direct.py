"""Predictors without a scene state: every query ray reads the context images again."""

import copy
import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import pyvox
from pyvox.cameras import Cameras
from pyvox.data.frames import Frames
from pyvox.model.carrier import Carrier
from pyvox.model.losses import LossWeights, Rays, measurement_loss
from pyvox.model.residual_readout import PointwiseMLP
from pyvox.model.state import Prediction
from pyvox.model.volume import Volume
from pyvox.studies.representation.config import Track

TOKEN = 8  # channels that describe one sample to its ray
TEACHER_MOMENTUM = 0.99


@dataclass(frozen=True, eq=False)
class EncodedViews:
    """All that the direct predictor knows before the query: the frames and their features."""

    predictor: "DirectPredictor"
    frames: Frames
    features: Tensor  # [V, 3 + width, H, W] colour, then the encoder's
    volume: Volume  # The predictor uses only its axes.

    def tensors(self) -> dict[str, Tensor]:
        cameras, depth = self.frames.cameras, self.frames.depth
        held = {"features": self.features, "intrinsics": cameras.intrinsics, "poses": cameras.cam_to_world}
        return held if depth is None else held | {"depth": depth}

    def render(self, cameras: Cameras) -> Prediction:
        color, depth = self.predictor.decode(self.predictor.embed(self, *cameras.rays()))
        return Prediction(depth.view(-1, *cameras.size), color.view(-1, *cameras.size, 3).movedim(-1, 1))


class DirectPredictor(nn.Module):
    """Lifts image features to points along the query ray, attends over them, and decodes colour and depth.

    It has the carrier's image encoder, and the depth cue if the track allows it. No box limits its rays.
    """

    distances: Tensor

    def __init__(self, track: Track, width: int, samples: int) -> None:
        super().__init__()
        self.network = network = track.network
        self.encoder = Carrier(network).encoder
        channels, cues = 3 + network.width, 3 * network.depth_input
        near, far = (math.log10(max(end, 1e-3)) for end in track.span)
        self.register_buffer("distances", torch.logspace(near, far, samples), persistent=False)
        self.token = PointwiseMLP(2 * channels + 3 + cues, 2 * TOKEN, TOKEN)
        self.ray = PointwiseMLP(
            samples * TOKEN + 6 + channels + network.depth_input, width, samples + width // 2
        )
        self.embedding_width = 1 + channels + width // 2
        self.head = PointwiseMLP(self.embedding_width, width, 4)
        if network.depth_input:
            self.log_sigma = nn.Parameter(torch.tensor(math.log(0.25)))  # metres

    def forward(self, frames: Frames, volume: Volume | None = None) -> EncodedViews:
        color = frames.color.contiguous(memory_format=torch.channels_last)
        features = torch.cat([color, self.encoder(color)], 1)
        return EncodedViews(self, frames, features, volume or self.network.place(frames))

    def embed(self, views: EncodedViews, origins: Tensor, directions: Tensor) -> Tensor:
        """[R, embedding_width] for rays [...,3]: the attended log distance and features, and free channels."""
        origins, directions = origins.reshape(-1, 3), directions.reshape(-1, 3)
        frames, count, samples = views.frames, len(origins), len(self.distances)
        points = (origins[:, None] + self.distances[:, None] * directions[:, None]).view(-1, 3)
        lifted = pyvox.lift(views.features, frames.cameras, points)
        alignment = (lifted.direction.view(count, samples, 3) * directions[:, None]).sum(-1).view(-1, 1)
        log_distances = self.distances.log()
        local = [lifted.mean, lifted.variance, lifted.count[:, None], alignment]
        local.append(log_distances.repeat(count)[:, None])
        overall = views.features.mean((0, 2, 3))
        if self.network.depth_input:
            assert frames.depth is not None
            local.append(pyvox.depth_cue(frames.depth, frames.cameras, points, self.log_sigma.exp()))
            reach = frames.depth.sum() / frames.depth.count_nonzero().clamp(min=1)
            overall = torch.cat([overall, reach.log1p()[None]])
        tokens = self.token(torch.cat(local, 1)).view(count, samples, TOKEN)
        place = views.volume.points_to_local(origins), views.volume.directions_to_local(directions)
        ray = self.ray(torch.cat([tokens.flatten(1), *place, overall.expand(count, -1)], 1))
        attention = (tokens[..., 0] + ray[:, :samples]).softmax(1)
        attended = (attention[..., None] * lifted.mean.view(count, samples, -1)).sum(1)
        return torch.cat([attention @ log_distances[:, None], attended, ray[:, samples:]], 1)

    def decode(self, embedding: Tensor) -> tuple[Tensor, Tensor]:
        """Colour [R,3] in 0..1 and depth [R]. The attended distance is corrected by a factor of at most e."""
        out = self.head(embedding)
        return out[:, :3].sigmoid(), (embedding[:, 0] + out[:, 3].tanh()).exp()

    def loss(
        self, views: EncodedViews, rays: Rays, weights: LossWeights, head_only: bool = False
    ) -> dict[str, Tensor]:
        embedding = self.embed(views, rays.origins, rays.directions)
        color, depth = self.decode(embedding.detach() if head_only else embedding)
        return measurement_loss(color.view_as(rays.color), depth.view(rays.color.shape[:-1]), rays, weights)


class LatentPretraining(nn.Module):
    """Trains a direct predictor to guess a slowly moving teacher's features of the query, as a JEPA does."""

    def __init__(self, student: DirectPredictor, width: int) -> None:
        super().__init__()
        self.student, self.teacher = student, copy.deepcopy(student.encoder).requires_grad_(False)
        student.head.requires_grad_(False)
        self.projector = PointwiseMLP(student.embedding_width, width, student.network.width)

    @torch.no_grad()
    def update_teacher(self) -> None:
        for slow, fast in zip(self.teacher.parameters(), self.student.encoder.parameters(), strict=True):
            slow.lerp_(fast, 1 - TEACHER_MOMENTUM)

    def loss(self, views: EncodedViews, rays: Rays, images: Tensor, pixels: Tensor) -> Tensor:
        """Squared error at `pixels` [Q,R] of the query `images`. Predicting 0 scores 1."""
        features = self.teacher(images).flatten(2).mT
        targets = features.gather(1, pixels[..., None].expand(-1, -1, features.shape[-1])).flatten(0, 1)
        # Standardised, so that a teacher that collapses towards a constant gains nothing.
        targets = (targets - targets.mean(0)) / (targets.std(0, correction=0) + 1e-6)
        return F.mse_loss(self.projector(self.student.embed(views, rays.origins, rays.directions)), targets)
