"""Predict how long a neural network takes on a device, and where to split it."""

from latpred.api.calibrating import calibrate, reset_calibration
from latpred.api.managing import devices, export_profile, import_profile, remove_device, rules
from latpred.api.measuring import evaluate, measure, measure_many
from latpred.api.partitioning import partition, place, sweep
from latpred.api.predicting import predict, predict_each, predict_many
from latpred.api.profiling import doctor, profile
from latpred.api.reporting import to_dataframe, write_csv, write_report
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
from latpred.placement.sweep import Sweep
from latpred.placement.workload_plan import WorkloadPlan
from latpred.predictors.prediction import KernelTime, Prediction
from latpred.predictors.profile import ProfileSummary
from latpred.profiler.calibrating import CalibrationSummary
from latpred.profiler.diagnosis import Check
from latpred.profiler.evaluation import Evaluation
from latpred.timing.protocol import Measurement
from latpred.version import __version__

__all__ = [
    "CalibrationSummary",
    "Check",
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
    "Sweep",
    "UsageError",
    "WorkloadPlan",
    "__version__",
    "calibrate",
    "devices",
    "doctor",
    "evaluate",
    "export_profile",
    "import_profile",
    "measure",
    "measure_many",
    "partition",
    "place",
    "predict",
    "predict_each",
    "predict_many",
    "profile",
    "remove_device",
    "reset_calibration",
    "rules",
    "sweep",
    "to_dataframe",
    "write_csv",
    "write_report",
    "zoo_models",
]
