"""Clean photographs as simulated cameras and microscopes would record them, in levels of 255."""

import io

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

Random = np.random.Generator
Pair = tuple[np.ndarray, np.ndarray]
YCC = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], "float32")


def between(random: Random, low: float, high: float, size: int | None = None) -> np.ndarray:
    """Uniform in the logarithm."""
    return np.float32(np.exp(random.uniform(np.log(low), np.log(high), size)))


def blurred(x: np.ndarray, width: float) -> np.ndarray:
    return ndimage.gaussian_filter(x, width, truncate=3, axes=(-3, -2))


def resized(x: np.ndarray, side: int, method: int) -> np.ndarray:
    planes = [Image.fromarray(plane).resize((side, side), method) for plane in x.transpose(2, 0, 1)]
    return np.dstack(planes)


def _with_shapes(x: np.ndarray, random: Random) -> np.ndarray:
    """Sharp, plain patches and lines, which made things have and landscapes lack."""
    side = len(x)
    for _ in range(random.integers(1, 7)):
        mask = Image.new("L", (2 * side, 2 * side))
        pen, corners = ImageDraw.Draw(mask), random.uniform(-0.4, 2.4, (4, 2)) * side
        if (kind := random.integers(3)) == 0:
            pen.polygon(corners.ravel().tolist(), 255)
        elif kind == 1:
            pen.line(corners.ravel().tolist(), 255, int(between(random, 2, 24)))
        else:
            pen.ellipse(np.sort(corners[:2], 0).ravel().tolist(), 255)
        share = np.float32(mask.reduce(2))[..., None] / 255
        grey = random.uniform(0, 255)
        colour = np.float32(grey + random.random() * (random.uniform(0, 255, 3) - grey))
        x = x + share * (colour + random.uniform(0, 0.2) * (x - x.mean()) - x)
    return blurred(x, between(random, 0.4, 1.5))


def scene(photograph: np.ndarray, side: int, random: Random, native: float = 0.4) -> np.ndarray:
    """A square of a uint8 photograph. Most are enlarged, as a sensor's own pixels are softer."""
    zoom = 1 if random.random() < native else between(random, 0.7, 6)
    if side <= 64 and random.random() < 0.4:
        zoom = between(random, 0.1, 0.6)
    span = min(round(side / zoom), *photograph.shape[:2])
    top, left = (random.integers(n - span + 1) for n in photograph.shape[:2])
    x = photograph[top : top + span, left : left + span].astype("float32")
    x = np.rot90(resized(x, side, Image.Resampling.BICUBIC), random.integers(4))
    if random.random() < 0.2:
        x = _with_shapes(x, random)
    if random.random() < 0.4:
        x = x + random.uniform(0, 2) * (x - x.mean(2, keepdims=True))
    return x[..., random.permutation(3) if random.random() < 0.3 else slice(None)].clip(0, 255)


def _normal(x: np.ndarray, random: Random) -> np.ndarray:
    return random.standard_normal(x.shape, "float32")


def white(x: np.ndarray, random: Random) -> Pair:
    sigma = between(random, 3, 60)
    if random.random() < 0.2:
        sigma = sigma * between(random, 0.07, 1, x.shape[2]).clip(2 / sigma)
    return x + sigma * _normal(x, random), x


def filtered(x: np.ndarray, random: Random) -> Pair:
    """Gaussian noise that is far smoother than the picture."""
    shared = random.choice([0, 0, 1, 3]) * _normal(x[..., :1], random)
    noise = blurred(np.float32(shared + _normal(x, random)), between(random, 0.5, 2.2))
    noise = noise / noise.std() + between(random, 0.003, 0.2) * _normal(x, random)
    return x + between(random, 4, 30) * noise, x


def _dots(shape: tuple[int, ...], random: Random) -> np.ndarray:
    seeds = (random.random(shape) < between(random, 5e-4, 6e-3)) * random.uniform(0.3, 1, shape)
    seeds[shape[0] // 2, shape[1] // 2] = 1
    x = blurred(seeds.astype("float32"), between(random, 1.2, 5))
    x = x / x.max()
    return 200 * (np.minimum(4 * x, 1) ** 4 if random.random() < 0.3 else x)


def microscope(x: np.ndarray, random: Random) -> Pair:
    """Photon counts and read noise, on a dark background, and sometimes blurred."""
    if random.random() < 0.2:
        x = _dots(x.shape, random)
    elif random.random() < 0.6:
        x = (x - np.quantile(x, random.uniform(0, 0.7))).clip(0)
        x = between(random, 50, 255) * (x / (x.max() + 1)) ** random.uniform(1, 2)
    if random.random() < 0.25:
        x = x * between(random, 0.03, 0.5) + random.uniform(0, 30)
    x = x + (random.random() < 0.7) * between(random, 0.3, 30)
    photon, read = between(random, 0.1, 20), (random.random() < 0.7) * between(random, 0.3, 15)
    noise = np.float32(photon * random.poisson(x / photon) - x) + read * _normal(x, random)
    if random.random() < 0.45:
        width = between(random, 0.4, 1.3)
        soft = blurred(noise, width) + between(random, 0.05, 2) * blurred(noise, 2.5 * width)
        soft *= (noise.std() / (soft.std() + 1e-6)) ** 0.7
        noise = soft + between(random, 0.01, 0.4) * noise
    offset = random.choice([0, random.uniform(-15, 20)]).astype("float32")
    return x + noise + offset, x + offset


def _demosaiced(raw: np.ndarray, sharp: bool) -> np.ndarray:
    """Bilinear, on the differences from a green that the other colours correct if `sharp`."""
    sites = np.zeros(raw.shape[-3:], "float32")
    sites[::2, ::2, 0] = sites[1::2, 1::2, 2] = sites[::2, 1::2, 1] = sites[1::2, ::2, 1] = 1
    mosaic = (raw * sites).sum(-1)
    cross = np.zeros((1, 5, 5))
    cross[0, 2] = [-0.125, 0.25, 0.25, 0.25, -0.125] if sharp else [0, 0.25, 0, 0.25, 0]
    green = ndimage.convolve(mosaic, cross + cross.swapaxes(1, 2), mode="mirror")
    green = np.where(sites[..., 1], mosaic, green)[..., None]
    rest = (mosaic[..., None] - sharp * green) * sites
    for axis in (1, 2):
        rest = ndimage.convolve1d(rest, [0.5, 1, 0.5], axis, mode="mirror")
    return np.where([False, True, False], green, rest + sharp * green)


def _damped(both: np.ndarray, random: Random) -> np.ndarray:
    """A camera's own noise reduction in YCC. It spares edges, and leaves blotches."""
    flat = np.float32([between(random, 0.1, 0.8), *[between(random, 0.05, 0.7)] * 2])
    fading, edge, result = random.uniform(0.45, 0.9), between(random, 2.5, 20), 0
    for width in (0.8, 1.5, 3):
        low = blurred(both, width)
        band, both = both - low, low
        noise = np.mean((band[0, ..., 0] - band[1, ..., 0]) ** 2) + 1e-6
        energy = blurred(band[..., :1] ** 2, 1 + width / 2) / noise
        # The clean twin is damped as the mean of many noisy frames would be.
        energy[1] += 1
        result += band * (flat + (1 - flat) * energy**2 / (energy**2 + edge**2))
        flat = flat**fading
    return result + both


def camera(x: np.ndarray, random: Random) -> Pair:
    """A Bayer sensor, white balance, a colour matrix, a tone curve, and some smoothing of both."""
    gamma, mixing = np.float32(random.uniform(1.8, 2.6)), random.uniform(0, 0.22, (3, 3))
    np.fill_diagonal(mixing, 1)
    mixing = np.float32(mixing / mixing.sum(0))
    balance = np.float32([random.uniform(1.2, 2.4), 1, random.uniform(1.2, 2.4)])
    exposure = random.choice(
        [1, between(random, 0.05, 1), between(random, 1, 4)], p=[0.4, 0.4, 0.2]
    )
    raw = np.float32(exposure) * (x / 255) ** gamma @ mixing / balance
    shot = between(random, 1.5e-4, 2.5e-2)
    deviation = np.sqrt(shot * raw + (shot * between(random, 0.3, 4)) ** 2)
    both = np.stack([raw + deviation * _normal(raw, random), raw]) * balance
    both = _demosaiced(np.minimum(both, 1), random.random() < 0.8) @ np.linalg.inv(mixing)
    toe = between(random, 0.002, 0.03)
    both = (both.clip(0, 1) + toe) ** (1 / gamma) - toe ** (1 / gamma)
    both /= (1 + toe) ** (1 / gamma) - toe ** (1 / gamma)
    both = 255 * (both + random.uniform(-0.5, 1) * both * (1 - both) * (2 * both - 0.6))
    if random.random() < 0.7:
        both = both @ YCC.T
        luma, chroma = np.split(_damped(both, random) if random.random() < 0.7 else both, [1], -1)
        luma = blurred(luma, random.uniform(0.2, 0.8))
        luma += 1.8 * random.random() ** 2 * (luma - blurred(luma, 1.2))
        chroma = blurred(chroma, between(random, 0.5, 3))
        chroma *= random.uniform(1, 1.5)
        if random.random() < 0.4:
            chroma[0] = chroma[1] + between(random, 0.3, 1) * (chroma[0] - chroma[1])
        both = np.concatenate([luma, chroma], -1) @ np.linalg.inv(YCC).T
    if random.random() < 0.4:
        # A camera treats each hue in its own way, so the noise follows no one channel.
        hues = (both[1] - both[1].mean((0, 1))) @ random.normal(0, 1 / 150, (3, 3)).astype("f4")
        both[0] = both[1] + np.exp(hues.clip(-0.7, 0.7)) * (both[0] - both[1])
    return both[0], both[1]


def _jpeg(x: np.ndarray, random: Random) -> np.ndarray:
    file, picture = io.BytesIO(), Image.fromarray(np.uint8(x.clip(0, 255).round().squeeze()))
    quality, subsampling = int(99 - 39 * random.random() ** 1.5), int(random.choice([0, 2]))
    picture.save(file, "JPEG", quality=quality, subsampling=subsampling)
    return np.atleast_3d(np.asarray(Image.open(file), "float32"))


def recording(photograph: np.ndarray, side: int, random: Random, smooth: bool = False) -> Pair:
    """A noisy picture from a random device, perhaps resized or compressed, and its clean twin.

    `smooth` noise is filtered or much enlarged, as in oversampled scans.
    """
    if smooth:
        device = random.choice([filtered, white, microscope], p=[0.6, 0.25, 0.15])
        grey, zoom = random.random() < 0.55, 1 if device is filtered else between(random, 2, 4)
    else:
        device = random.choice([white, microscope, camera], p=[0.17, 0.23, 0.6])
        grey = random.random() < {white: 0.55, microscope: 0.85, camera: 0.12}[device]
        zoom = between(random, 0.7, 2.2) if random.random() < 0.15 else 1
    is_plain = device in (white, filtered)
    x = scene(photograph, round(side / zoom), random, 0.7 if is_plain else 0.25)
    pair = device(x @ YCC[:1].T if grey and device is not camera else x, random)
    if grey and device is camera:
        pair = [picture @ YCC[:1].T for picture in pair]
    method = random.choice(
        [Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS]
    )
    noisy, clean = (resized(np.float32(picture), side, int(method)) for picture in pair)
    if is_plain and random.random() < 0.5:
        return noisy, clean
    is_jpeg = random.random() < 0.25 and not smooth
    noisy = _jpeg(noisy, random) if is_jpeg else noisy.clip(0, 255).round()
    return noisy, clean.clip(0, 255)
