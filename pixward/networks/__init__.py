"""Plain networks. Those from the papers default to the published sizes."""

from pixward.networks.classifier import CNN
from pixward.networks.half_resolution import HalfResolution
from pixward.networks.normalized import Normalized
from pixward.networks.pretrained import Pretrained
from pixward.networks.pyramid import NoiseSampler, Pyramid
from pixward.networks.resnet import ResNet
from pixward.networks.strided_cnn import StridedCNN
from pixward.networks.unet import RevealCNN, UNet
from pixward.networks.vae import VAE, ConvVAE, DenseVAE

__all__ = [
    "CNN",
    "VAE",
    "ConvVAE",
    "DenseVAE",
    "HalfResolution",
    "NoiseSampler",
    "Normalized",
    "Pretrained",
    "Pyramid",
    "ResNet",
    "RevealCNN",
    "StridedCNN",
    "UNet",
]
