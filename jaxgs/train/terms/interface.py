"""How to add to the trainer: a term of the loss, with its own targets and learnable parameters."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
from jax import Array
from numpy.typing import ArrayLike

from jaxgs._common.settings import Settings
from jaxgs.io.datasets import View
from jaxgs.scene import Gaussians
from jaxgs.splatting import Rendering
from jaxgs.train.data.batches import Batch


class Parameters(NamedTuple):
    """What a term learns. Each part is None, an array of floats or a pytree of those.

    Attributes:
        shared: What all views and Gaussians have in common, such as a network's weights.
        per_view: A row for each training view, which learns only when that view is seen.
        per_gaussian: A row for each Gaussian. One that is cloned, split or moved takes its parent's.
    """

    shared: Any = None
    per_view: Any = None
    per_gaussian: Any = None


class Term(Settings):
    """An addition to training. Subclass it, override what you need, and pass it in `terms` to `Run` or `Config`.

    It holds settings only, which must not change once training has begun. All methods but `targets` run under `jit`,
    in the normalized frame. Those that take a `batch` see one view, and only that view's row of `per_view`.
    `scene` and `image` also apply to held-out views, so they count in scores and saved renders.

    Attributes:
        rate: Adam's learning rate at the start. It falls along a cosine to a tenth.
        start: The share of the run after which `loss` counts.
        geometry: Whether `loss` needs the rendering's normals, median depth or depth variance.
    """

    rate: float = 0.01
    start: float = 0.0
    geometry: bool = False

    @property
    def name(self) -> str:
        """What its parameters are stored under."""
        return type(self).__name__.lower()

    def init(self, gaussians: Gaussians, views: int) -> Parameters:
        """The parameters at the start, for the first `gaussians` and that number of training `views`."""
        return Parameters()

    def targets(self, view: View) -> Mapping[str, ArrayLike]:
        """Arrays for `batch.targets`, beside the view's own. It is called on the host each time the view is shown.

        One that starts with the photo's height and width is cut to the same rows and columns as the photo.
        """
        return {}

    def scene(self, parameters: Parameters, gaussians: Gaussians, batch: Batch) -> Gaussians:
        """The Gaussians as this view sees them, such as at its time."""
        return gaussians

    def features(self, parameters: Parameters) -> Array | None:
        """`[N,F]` values to composite. `loss` gets the result as `rendering.features`."""
        return None

    def image(self, parameters: Parameters, image: Array, batch: Batch) -> Array:
        """The image to compare with the photo, such as under its exposure. `per_gaussian` is None here."""
        return image

    def loss(self, parameters: Parameters, rendering: Rendering, batch: Batch) -> Array | float:
        """A scalar to add to this view's loss. `per_gaussian` and `rendering.radii` are None here."""
        return 0.0

    def penalty(self, parameters: Parameters, gaussians: Gaussians, alive: Array) -> Array | float:
        """A scalar to add once in each step. `per_view` is None here."""
        return 0.0

    def constrain(self, parameters: Parameters) -> Parameters:
        """Follows each step, with all rows of `per_view`: for putting parameters back in their range."""
        return parameters

    def held_out(self, per_view: Any) -> Any:
        """The row of `per_view` that `scene` and `image` get for a view that was not trained on: by default the mean.

        Args:
            per_view: The rows of all training views.
        """
        return jax.tree.map(lambda rows: rows.mean(axis=0), per_view)

    @property
    def changes_picture(self) -> bool:
        """Whether it counts in scores and saved renders."""
        return self.moves_scene or type(self).image is not Term.image

    @property
    def moves_scene(self) -> bool:
        """Whether each view has a scene of its own."""
        return type(self).scene is not Term.scene


def checked_terms(terms: Iterable[Term]) -> tuple[Term, ...]:
    """The terms as a tuple. Raises unless they can be told apart, and be static arguments."""
    if isinstance(terms, Term):
        raise TypeError(f"terms must be a list of terms, got one {type(terms).__name__}")
    terms = tuple(terms)
    for index, term in enumerate(terms):
        if not isinstance(term, Term):
            raise TypeError(f"terms must be instances of train.Term, got {term!r}")
        if type(term).__hash__ is None:
            raise TypeError(f"{type(term).__name__} must be hashable: give its dataclass frozen=True or eq=False")
        if term.name in (other.name for other in terms[:index]):
            raise ValueError(f"two terms have the name {term.name}: give one another `name`")
    return terms
