"""The kernels that a profile's runtime would make of a model."""

from latpred.fusion.search import Grouping, find_kernels
from latpred.loading.models import Model
from latpred.profiles.profile import Profile


def grouping_of(model: Model, profile: Profile) -> Grouping:
    """The model is first put in the form in which that runtime would get it."""
    target = profile.record.target
    graph = model.in_format(target.format).for_runtime(target.runtime).graph
    return find_kernels(graph, profile.record.rules)
