"""Training a scene on posed photos: small pure pieces, and a `Run` that puts them together."""

from jaxgs.losses import l1, over, photometric_loss, psnr, ssim
from jaxgs.train.config import Config
from jaxgs.train.data.batches import Batch
from jaxgs.train.data.frames import Frame
from jaxgs.train.data.start import default_budget, default_steps, initial_gaussians
from jaxgs.train.loop import Diverged, fit
from jaxgs.train.optimizer import Rates, make_optimizer
from jaxgs.train.run.checkpoints import Checkpoints
from jaxgs.train.run.evaluation import Score, evaluate, summarize
from jaxgs.train.run.hosts import connect
from jaxgs.train.run.options import Options
from jaxgs.train.run.perceptual import lpips
from jaxgs.train.run.run import Progress, Run
from jaxgs.train.sampler import Batches
from jaxgs.train.sharding import spread
from jaxgs.train.state import State
from jaxgs.train.step import densify, init, state_shardings, train_step
from jaxgs.train.strategies.classic import Classic
from jaxgs.train.strategies.interface import Strategy
from jaxgs.train.strategies.mcmc import MCMC
from jaxgs.train.strategies.slots import Events, Model
from jaxgs.train.terms.depth import Depth, PointDepth
from jaxgs.train.terms.exposure import BilateralGrid, Gain
from jaxgs.train.terms.interface import Parameters, Term
from jaxgs.train.terms.surfaces import DepthDistortion, NormalConsistency

__all__ = [
    "MCMC",
    "Batch",
    "Batches",
    "BilateralGrid",
    "Checkpoints",
    "Classic",
    "Config",
    "Depth",
    "DepthDistortion",
    "Diverged",
    "Events",
    "Frame",
    "Gain",
    "Model",
    "NormalConsistency",
    "Options",
    "Parameters",
    "PointDepth",
    "Progress",
    "Rates",
    "Run",
    "Score",
    "State",
    "Strategy",
    "Term",
    "connect",
    "default_budget",
    "default_steps",
    "densify",
    "evaluate",
    "fit",
    "init",
    "initial_gaussians",
    "l1",
    "lpips",
    "make_optimizer",
    "over",
    "photometric_loss",
    "psnr",
    "spread",
    "ssim",
    "state_shardings",
    "summarize",
    "train_step",
]
