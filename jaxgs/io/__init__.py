"""Scene formats, and data sets of posed photos."""

from jaxgs.io.camera_paths import CameraPath, load_camera_path
from jaxgs.io.cameras import NamedCamera, load_cameras, save_cameras
from jaxgs.io.captures.reconstruction import reconstruct
from jaxgs.io.datasets import Dataset, View, has_poses, load_dataset
from jaxgs.io.files import FormatWarning
from jaxgs.io.scenes import load, save
from jaxgs.io.scenes.origins import read_origin

__all__ = [
    "CameraPath",
    "Dataset",
    "FormatWarning",
    "NamedCamera",
    "View",
    "has_poses",
    "load",
    "load_camera_path",
    "load_cameras",
    "load_dataset",
    "read_origin",
    "reconstruct",
    "save",
    "save_cameras",
]
