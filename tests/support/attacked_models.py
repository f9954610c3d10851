"""Model wrappers for the attacks' tests."""

from torch import nn


class WrappedModel(nn.Module):
    """Applies `postprocess` to the output of `model` and `preprocess` to its input, and counts the inputs."""

    def __init__(self, model, postprocess=None, preprocess=None):
        super().__init__()
        self.model, self.batch_sizes = model, []
        self.postprocess, self.preprocess = postprocess or nn.Identity(), preprocess or nn.Identity()

    def forward(self, images):
        self.batch_sizes.append(len(images))
        return self.postprocess(self.model(self.preprocess(images)))
