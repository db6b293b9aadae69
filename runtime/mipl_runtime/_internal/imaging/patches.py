"""The timm generator: an image as a grid of patches, each of which an encoder turns into an instance."""

from dataclasses import replace

import numpy as np
from PIL import Image

from mipl_runtime._internal.base import InputError, map_ahead, needing
from mipl_runtime._internal.imaging.encoders import OpenEncoder
from mipl_runtime._internal.imaging.pixels import Bag, FloatArray
from mipl_runtime._internal.imaging.settings import Timm


class PatchEncoder:
    """Images go through one at a time, so that a bag does not depend on its neighbours."""

    def __init__(self, settings: Timm, device: str, exported: OpenEncoder | None) -> None:
        if exported is None:
            with needing("timm"):
                from mipl_runtime._internal.imaging.networks import load_patch_network

            self.encoder = load_patch_network(settings).open(device)
        else:
            self.encoder = exported(device)
        name, digest, pixels, *_ = self.encoder.identity
        if settings.weights_sha256 not in ("", digest) or settings.patch_size != pixels:
            raise InputError(f"the exported encoder is not the one of the generator {settings.to_json()}")
        self.settings = replace(settings, encoder=name, weights_sha256=digest)

    def __call__(self, pixels: FloatArray) -> Bag:
        grid, size, step = self.settings.grid, self.settings.patch_size, self.encoder.batch_size
        # In floats, a channel at a time. This is the filter of torch's antialiased bicubic, at any size.
        channels = [
            Image.fromarray(pixels[..., channel]).resize((grid * size,) * 2, Image.Resampling.BICUBIC)
            for channel in range(3)
        ]
        image = np.stack([np.asarray(channel) for channel in channels], axis=2).clip(0, 1)
        patches = image.reshape(grid, size, grid, size, 3).swapaxes(1, 2).reshape(-1, size, size, 3)
        batches = (patches[start : start + step] for start in range(0, len(patches), step))
        instances = np.concatenate(list(map_ahead(self.encoder, batches, self.encoder.threads)))
        centres = (np.arange(grid) + 0.5) / grid
        return instances, np.stack(np.meshgrid(centres, centres), axis=-1).reshape(-1, 2)
