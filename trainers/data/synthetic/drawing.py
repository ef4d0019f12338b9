"""Draws one cartoon face from a person's traits and the conditions of a shot."""

import cmath
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

Colour = tuple[int, int, int]
Point = tuple[float, float]

# Pillow's shapes have hard edges, so they are drawn on at least this many pixels and averaged down.
_MIN_CANVAS_SIZE = 128
_CIRCLE = [(math.cos(step * math.tau / 24), math.sin(step * math.tau / 24)) for step in range(24)]
_SIDES = (-1, 1)


class Traits(NamedTuple):
    """What stays the same in every image of a person. Each trait lies in -1..1."""

    head_width: float
    jaw_width: float
    tint: float
    hair_shade: float
    hair_hue: float
    hair_length: float
    hairline: float
    fringe_peak: float
    eye_spacing: float
    eye_level: float
    eye_size: float
    iris_hue: float
    brow_lift: float
    brow_slant: float
    brow_thickness: float
    nose_length: float
    nose_width: float
    mouth_level: float
    mouth_width: float
    lip_thickness: float


@dataclass(frozen=True)
class Shot:
    """The conditions of an image that are known without drawing it. Yaw is in degrees."""

    yaw: float
    blurred: bool
    occluded: bool


def draw_face(
    traits: Traits, hue: float, shot: Shot, size: int, rng: np.random.Generator
) -> NDArray[np.uint8]:
    """Returns a [size, size, 3] RGB image. `rng` picks framing, expression, light and noise."""
    oversampling = max(2, math.ceil(_MIN_CANVAS_SIZE / size))
    canvas = Image.new("RGB", (size * oversampling,) * 2, _any_colour(rng, saturation=0.3))
    _Portrait(canvas, traits, hue, math.radians(shot.yaw), rng).draw()
    if shot.occluded:
        _occlude(canvas, rng)
    image = canvas.reduce(oversampling)
    if shot.blurred:
        image = image.filter(ImageFilter.GaussianBlur(size * rng.uniform(0.03, 0.05)))
    return _expose(image, rng)


class _Portrait:
    """Paints a head in coordinates that run from -1 to 1 across the image, with y downwards."""

    def __init__(
        self, canvas: Image.Image, traits: Traits, hue: float, yaw: float, rng: np.random.Generator
    ) -> None:
        self.pen = ImageDraw.Draw(canvas)
        self.traits = traits
        self.yaw = yaw
        shift_x, shift_y, zoom, roll, self.smile, self.squint = rng.uniform(-1, 1, 6).tolist()
        half = canvas.width / 2
        self.centre = half * complex(1 + 0.04 * shift_x, 1 + 0.04 * shift_y)
        self.turn = cmath.rect(half * (1 + 0.04 * zoom), 0.08 * roll)
        self.radius = 0.68 + 0.11 * traits.head_width
        self.eye_y = -0.12 + 0.07 * traits.eye_level
        face_hue = hue + 0.03 * traits.tint
        self.face_colour = _colour(face_hue, 0.5, 0.66)
        self.shadow_colour = _colour(face_hue, 0.6, 0.38)
        self.hair_colour = _colour(
            0.6 + 0.2 * traits.hair_hue, 0.8, 0.24 + 0.15 * traits.hair_shade
        )

    def draw(self) -> None:
        self._head()
        for side in _SIDES:
            self._eye_and_brow(side)
        self._mouth()
        self._nose()

    def _head(self) -> None:
        traits, radius = self.traits, self.radius
        facing = math.sin(self.yaw)
        hair_bottom = 0.35 + 0.5 * traits.hair_length
        hair = _oval(-0.12 * facing, (hair_bottom - 1) / 2, radius + 0.16, (hair_bottom + 1) / 2)
        self._fill(hair, self.hair_colour)
        self._fill(_oval(-0.1 * facing, 1.0, 0.32, 0.5), self.shadow_colour)
        taper = 0.15 - 0.3 * traits.jaw_width
        outline = [
            (radius * x * (1 - taper * max(y, 0)) + 0.2 * facing * max(y, 0), 0.88 * y)
            for x, y in _CIRCLE
        ]
        self._fill(outline, self.face_colour)
        hairline = -0.58 + 0.1 * traits.hairline
        crown = [(1.04 * x, 1.04 * y) for x, y in outline if y < -0.4]
        fringe = [
            (radius * (0.5 + 0.3 * facing), hairline),
            (radius * 0.6 * facing, hairline + 0.15 * traits.fringe_peak),
            (radius * (-0.5 + 0.3 * facing), hairline),
        ]
        self._fill(crown + fringe, self.hair_colour)

    def _eye_and_brow(self, side: int) -> None:
        traits = self.traits
        x = side * (0.31 + 0.08 * traits.eye_spacing)
        width = 0.14 + 0.045 * traits.eye_size
        height = width * (0.62 + 0.1 * self.squint)
        iris_colour = _colour(0.5 + 0.3 * traits.iris_hue, 1.5, 0.22)
        self._fill_on_face(_oval(x, self.eye_y, width, height), (240, 240, 240))
        self._fill_on_face(_oval(x, self.eye_y, 0.5 * width, height), iris_colour)
        brow_y = self.eye_y - 0.21 - 0.05 * traits.brow_lift - 0.015 * self.squint
        slant = side * 0.45 * traits.brow_slant
        brow = _oval(0, brow_y, 0.17, 0.045 + 0.028 * traits.brow_thickness)
        self._fill_on_face([(x + dx, y + slant * dx) for dx, y in brow], self.hair_colour)

    def _mouth(self) -> None:
        traits = self.traits
        level = 0.54 + 0.07 * traits.mouth_level
        width = 0.25 + 0.1 * traits.mouth_width + 0.015 * self.smile
        thickness = 0.075 + 0.04 * traits.lip_thickness
        for height, colour in ((thickness, (150, 50, 90)), (0.015, (50, 15, 35))):
            shape = _oval(0, level, width, height)
            curved = [(x, y - 0.05 * self.smile * (x / width) ** 2) for x, y in shape]
            self._fill_on_face(curved, colour)

    def _nose(self) -> None:
        base = 0.24 + 0.09 * self.traits.nose_length
        width = 0.13 + 0.07 * self.traits.nose_width
        # The tip stands out from the head, so it swings further than the rest as the head turns.
        tip = (self.radius + 0.2) * math.sin(self.yaw)
        left, bridge, right = (self._turned(x) for x in (-width, 0, width))
        outline = [(bridge, self.eye_y), (left, base), (tip, base + 0.04), (right, base)]
        self._fill(outline, self.shadow_colour)
        self._fill([(bridge, self.eye_y), (tip, base + 0.04), (bridge, base)], self.shadow_colour)

    def _turned(self, x: float) -> float:
        """Where a point of the frontal face appears once the head, a cylinder, has turned."""
        angle = math.asin(max(-1, min(1, x / self.radius))) + self.yaw
        # Points that turn out of sight collapse onto the silhouette.
        return 0.92 * self.radius * math.sin(max(-math.pi / 2, min(math.pi / 2, angle)))

    def _fill_on_face(self, outline: list[Point], colour: Colour) -> None:
        turned = [(self._turned(x), y) for x, y in outline]
        if any(x != turned[0][0] for x, _ in turned):
            self._fill(turned, colour)

    def _fill(self, outline: list[Point], colour: Colour) -> None:
        pixels = (self.centre + self.turn * complex(x, y) for x, y in outline)
        self.pen.polygon([(pixel.real, pixel.imag) for pixel in pixels], fill=colour)


def _oval(x: float, y: float, half_width: float, half_height: float) -> list[Point]:
    return [(x + half_width * dx, y + half_height * dy) for dx, dy in _CIRCLE]


def _colour(hue: float, saturation: float, value: float) -> Colour:
    """Unlike in HSV, every hue is equally bright, so no tint gives a group more contrast."""
    red, green, blue = (
        round(255 * value * (1 + saturation * math.cos(math.tau * (hue - channel / 3)) / 2))
        for channel in range(3)
    )
    return red, green, blue


def _any_colour(rng: np.random.Generator, saturation: float) -> Colour:
    return _colour(rng.random(), saturation, rng.uniform(0.25, 0.75))


def _occlude(canvas: Image.Image, rng: np.random.Generator) -> None:
    centre = rng.uniform(0.3, 0.7, 2)
    reach = rng.uniform(0.14, 0.22, 2)
    box = canvas.width * np.concatenate([centre - reach, centre + reach])
    ImageDraw.Draw(canvas).rectangle(box.tolist(), fill=_any_colour(rng, saturation=0.6))


def _expose(image: Image.Image, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Adds side light, noise, and a colour cast that keeps colour from giving identity away."""
    gain = rng.uniform(0.75, 1.15) * rng.uniform(0.9, 1.1, 3)
    ramp = np.linspace(-1, 1, image.width)
    across, down = rng.uniform(-0.2, 0.2, 2)
    light = 1 + across * ramp[None, :, None] + down * ramp[:, None, None]
    # Draw the noise last: its length depends on the size, and would shift any later draws.
    noise = rng.normal(0, 4, (image.height, image.width, 3))
    return np.clip(np.asarray(image) * light * gain + noise, 0, 255).round().astype(np.uint8)
