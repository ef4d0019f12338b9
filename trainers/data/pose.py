"""Head pose, for MvCoM's pose variation."""

import numpy as np
from numpy.typing import NDArray

POSE_CLASSES = ("-90", "-60", "-30", "0", "30", "60", "90")
# How far the tip of the nose stands out from the eyes and the mouth's corners, as a share of the
# distance between the eyes: about 28 mm in 63 mm on an adult face.
_NOSE_DEPTH = 0.45


def pose_bins(yaw: NDArray[np.floating]) -> NDArray[np.floating]:
    """Indices into POSE_CLASSES for yaws in degrees. NaN stays NaN."""
    return np.clip(np.round(yaw / 30), -3, 3) + 3


def yaw_from_landmarks(landmarks: NDArray[np.floating]) -> NDArray[np.floating]:
    """Yaw in degrees, positive towards the image's right, from points [N, 5, 2].

    The points are the left eye, right eye, nose, left and right mouth corner, as seen in the
    image. As a head turns, the eyes close in by cos(yaw) and the nose leaves the midline by
    sin(yaw). Both are measured across that line, so roll and scale do not matter.
    """
    left_eye, right_eye, nose, left_mouth, right_mouth = landmarks.transpose(1, 0, 2)
    between_eyes = (left_eye + right_eye) / 2
    down = (left_mouth + right_mouth) / 2 - between_eyes
    across = np.stack([down[:, 1], -down[:, 0]], axis=1)
    offset = ((nose - between_eyes) * across).sum(1)
    width = np.abs(((right_eye - left_eye) * across).sum(1))
    yaw = np.degrees(np.arctan2(offset, _NOSE_DEPTH * width))
    # Detectors write zeros where they found no face.
    return np.where(np.abs(down).sum(1) > 0, yaw, np.nan)
