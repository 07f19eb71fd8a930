"""The public names, which `latpred` loads on first use."""

from latpred.api.calibrating import calibrate, reset_calibration
from latpred.api.comparing import compare
from latpred.api.generating import generate
from latpred.api.managing import devices, export_profile, import_profile, remove_device, rules
from latpred.api.measuring import evaluate, measure, measure_many
from latpred.api.partitioning import partition, place, sweep
from latpred.api.pipelines import Pipeline
from latpred.api.predicting import predict, predict_each, predict_many
from latpred.api.profiling import doctor, profile
from latpred.api.reporting import to_dataframe, write_csv, write_report
from latpred.api.running import run
from latpred.api.splitting import split
from latpred.api.suggesting import suggest
from latpred.api.training import train
from latpred.api.training_plans import plan_training
from latpred.api.workers import measure_links, save_worker, serve_worker
from latpred.api.zoo_listing import zoo_models
from latpred.errors import (
    ClusterError,
    DeviceError,
    LatpredError,
    ModelError,
    ProfileError,
    RunError,
    TrainingError,
    UsageError,
)
from latpred.fusion.listing import Rule
from latpred.graph.builder import GraphBuilder
from latpred.pipeline.reports import RunReport
from latpred.pipeline.stages.manifest import Split
from latpred.pipeline.text.generation import Generation
from latpred.placement.io.link_file import MeasuredLink
from latpred.placement.plan import Plan
from latpred.placement.sweep import Sweep
from latpred.placement.workload_plan import WorkloadPlan
from latpred.profiler.diagnosis import Check
from latpred.profiler.evaluation import Evaluation
from latpred.profiler.times_folder import Suggestion
from latpred.profiler.timing.measurement import Measurement
from latpred.profiles.advice.item import Advice
from latpred.profiles.calibration_fit import CalibrationSummary
from latpred.profiles.changes import LayerChange
from latpred.profiles.comparison import ModelComparison
from latpred.profiles.limits import LimitCheck
from latpred.profiles.prediction import KernelTime, Prediction
from latpred.profiles.profile import ProfileSummary
from latpred.profiles.training_step import TrainingPrediction
from latpred.training.history import TrainingResult
from latpred.training.planning.planner import TrainingPlans
from latpred.version import __version__

__all__ = [
    "Advice",
    "CalibrationSummary",
    "Check",
    "ClusterError",
    "DeviceError",
    "Evaluation",
    "Generation",
    "GraphBuilder",
    "KernelTime",
    "LatpredError",
    "LayerChange",
    "LimitCheck",
    "MeasuredLink",
    "Measurement",
    "ModelComparison",
    "ModelError",
    "Pipeline",
    "Plan",
    "Prediction",
    "ProfileError",
    "ProfileSummary",
    "Rule",
    "RunError",
    "RunReport",
    "Split",
    "Suggestion",
    "Sweep",
    "TrainingError",
    "TrainingPlans",
    "TrainingPrediction",
    "TrainingResult",
    "UsageError",
    "WorkloadPlan",
    "__version__",
    "calibrate",
    "compare",
    "devices",
    "doctor",
    "evaluate",
    "export_profile",
    "generate",
    "import_profile",
    "measure",
    "measure_links",
    "measure_many",
    "partition",
    "place",
    "plan_training",
    "predict",
    "predict_each",
    "predict_many",
    "profile",
    "remove_device",
    "reset_calibration",
    "rules",
    "run",
    "save_worker",
    "serve_worker",
    "split",
    "suggest",
    "sweep",
    "to_dataframe",
    "train",
    "write_csv",
    "write_report",
    "zoo_models",
]
