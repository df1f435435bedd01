"""The functions behind the transforms."""

import numpy as np
import torch
from PIL.Image import Image
from torch._shapesafe import Unlisted, some_count

def pil_to_tensor(pic):
    if not isinstance(pic, Image):
        return Unlisted()
    return torch.from_numpy(np.zeros((pic._bands, pic.height, pic.width), pic._dtype))

def to_tensor(pic):
    if isinstance(pic, Image):
        tensor = pil_to_tensor(pic)
    elif isinstance(pic, np.ndarray):
        tensor = torch.from_numpy(pic[:, :, None] if pic.ndim == 2 else pic).permute(2, 0, 1)
    else:
        return Unlisted()
    return tensor.to(torch.get_default_dtype()) if tensor.dtype == torch.uint8 else tensor

def normalize(tensor, mean, std, inplace=False):
    result = tensor.clone()
    for numbers in (mean, std):
        result.div_(torch.as_tensor(numbers, device=result.device).to(result.dtype).view(-1, 1, 1))
    return result

def center_crop(img, output_size):
    sizes = [output_size] if isinstance(output_size, int) else list(output_size)
    height, width = sizes[0], sizes[-1]
    if isinstance(img, Image):
        return img.resize((width, height))
    return img.new_empty((*img.shape[:-2], height, width), requires_grad=img.requires_grad)

def resize(img, size, interpolation=None, max_size=None, antialias=True):
    sizes = [size] if isinstance(size, int) else list(size)
    if len(sizes) == 2:
        return center_crop(img, sizes)
    if max_size is not None:
        return center_crop(img, (some_count(1), some_count(1)))
    height, width = (img.height, img.width) if isinstance(img, Image) else img.shape[-2:]
    short = min(height, width)
    return center_crop(img, (sizes[0] * height // short, sizes[0] * width // short))

def to_grayscale(img, num_output_channels=1):
    if isinstance(img, Image):
        return Image(img.height, img.width, num_output_channels, np.uint8)
    return img.new_empty((*img.shape[:-3], num_output_channels, *img.shape[-2:]))

def hflip(img):
    return img

vflip = hflip
