"""The accuracy of surfels and lenses. `benchmarks.wide` times them.

python -m benchmarks.surfaces ring         trains on photos of a known ring, and measures its mesh and normals
python -m benchmarks.surfaces footprints   the Jacobian and sigma points (3DGUT), beside ray tracing
"""

import sys
import tempfile

import numpy as np
from scipy.spatial.transform import Rotation

import jaxgs
from benchmarks import shapes, timing
from jaxgs import editing, train
from jaxgs.scene import rays


def ring(views=48, side=160, steps=1500):
    dataset, rows = shapes.dataset(views, side), []
    for primitive in ("surfel", "gaussian"):
        with tempfile.TemporaryDirectory() as folder:
            run = train.Run(dataset, folder, steps=steps, primitive=primitive, sh_degree=0)
            run.train(checkpoint_every=steps)
            psnr = run.finish()["psnr"]
        scene, (training, held_out) = run.frame.leave_scene(run.state.model.living()), dataset.split()
        mesh = editing.extract_mesh(scene, [view.camera for view in training.views])
        error = abs(shapes.distance(mesh.vertices)).mean() / shapes.SIZE
        rows.append([primitive, psnr, f"{error:.2%}", f"{shapes.normal_error(scene, held_out.views, primitive):.1f}°"])
    timing.print_table(["Primitive", "Held-out PSNR", "Mesh error, of the size", "Normal error"], rows)


def footprints(count=300):
    """The summed error of one Gaussian's alpha, over its summed alpha. A ray sees the largest density along it."""
    K, random, rows = np.array([[160.0, 0, 500], [0, 160, 250], [0, 0, 1]]), np.random.default_rng(0), []
    camera = jaxgs.Camera(np.eye(4), K, 1000, 500)
    cameras = {
        "distorted pinhole": camera.replace(K=K * [[3, 1, 1], [1, 3, 1], [1, 1, 1]], distortion=np.array([-0.2, 0.05])),
        "fisheye": camera.replace(model="fisheye", distortion=np.array([-0.04, 0.01])),
        "panorama": camera.replace(model="equirect"),
    }
    for name, camera in cameras.items():
        row = [name]
        for size in (0.01, 0.05):
            errors = np.array([_footprint_errors(camera, size, random) for _ in range(count)])
            row += [f"{error:.2%}" for error in errors.mean(axis=0)]
        rows.append(row)
    timing.print_rows(
        ["Lens", *(f"{how}, {size}" for size in (0.01, 0.05) for how in ("Jacobian", "Sigma points"))], rows
    )


def _footprint_errors(camera, size, random):
    """For a Gaussian at a range of 1 whose scales are up to `size`, somewhere in the middle of the image."""
    pixel = random.uniform([350, 130], [650, 370])
    mean = np.array(rays.unproject(camera, pixel[:1], pixel[1:], np.ones(1))[0])[:, 0]
    mean /= np.linalg.norm(mean)
    axes = Rotation.random(rng=random).as_matrix() * size * random.uniform(0.2, 1, 3)

    def image_of(offsets):
        return rays.locate(camera, mean + offsets)[0]

    linear = (image_of(1e-4 * axes.T) - image_of(-1e-4 * axes.T)) / 2e-4
    # 3DGUT's weights, with α = 1, β = 2 and κ = 0. The centre stays the mean's image, where a calibration expects it.
    sigma = image_of(np.sqrt(3) * np.r_[axes.T, -axes.T])
    spread, shift = sigma - sigma.mean(axis=0), pixel - sigma.mean(axis=0)
    covariances = linear.T @ linear, spread.T @ spread / 6 + 2 * np.outer(shift, shift)

    offsets = np.stack(np.meshgrid(*np.linspace(-4, 4, 41) * np.sqrt(covariances[0].diagonal())[:, None]), axis=2)
    ray, exists = rays.unproject(camera, *np.moveaxis(pixel + offsets, 2, 0), np.ones(()))
    along, centre = np.dstack(ray) @ np.linalg.inv(axes).T, np.linalg.solve(axes, mean)
    traced = np.exp(-(np.cross(along, centre) ** 2).sum(axis=2) / (along**2).sum(axis=2) / 2)[exists]
    splatted = (np.exp(-((offsets @ np.linalg.inv(each)) * offsets).sum(axis=2) / 2)[exists] for each in covariances)
    return [abs(each - traced).sum() / traced.sum() for each in splatted]


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["ring"]:
            ring()
        case ["footprints"]:
            footprints()
        case _:
            sys.exit(__doc__)
