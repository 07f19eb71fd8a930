"""Predict how long a neural network takes on a device, and where to split it."""

from latpred.api.measuring import evaluate, measure, measure_many
from latpred.api.partitioning import partition
from latpred.api.predicting import predict, predict_many
from latpred.api.profiling import devices, profile, rules
from latpred.api.zoo_listing import zoo_models
from latpred.errors import (
    ClusterError,
    DeviceError,
    LatpredError,
    ModelError,
    ProfileError,
    UsageError,
)
from latpred.fusion.listing import Rule
from latpred.graph.builder import GraphBuilder
from latpred.placement.plan import Plan
from latpred.predictors.prediction import KernelTime, Prediction
from latpred.predictors.profile import ProfileSummary
from latpred.profiler.evaluation import Evaluation
from latpred.timing.protocol import Measurement
from latpred.version import __version__

__all__ = [
    "ClusterError",
    "DeviceError",
    "Evaluation",
    "GraphBuilder",
    "KernelTime",
    "LatpredError",
    "Measurement",
    "ModelError",
    "Plan",
    "Prediction",
    "ProfileError",
    "ProfileSummary",
    "Rule",
    "UsageError",
    "__version__",
    "devices",
    "evaluate",
    "measure",
    "measure_many",
    "partition",
    "predict",
    "predict_many",
    "profile",
    "rules",
    "zoo_models",
]
