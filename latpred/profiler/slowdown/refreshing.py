"""Learns a device's present speed and slowdown again. The kernels' predictors stay as they are."""

from dataclasses import replace

from latpred.device.references import reference_models, reference_names
from latpred.device.runner import Runner
from latpred.errors import DeviceError
from latpred.profiler.handling_profiling import collect_handling, fit_stored_handling
from latpred.profiler.networks.sizing import limits_for
from latpred.profiler.progress import Report
from latpred.profiler.slowdown.fitting import fit_slowdown
from latpred.profiler.slowdown.recording import statistics_of, stored_loops
from latpred.profiler.slowdown.watching import ReferenceWatch
from latpred.profiler.timing.budget import Deadline
from latpred.profiler.timing.cooling import COOLING, Cooling, describe_heat
from latpred.profiler.timing.store import Store
from latpred.profiles import library
from latpred.profiles.profile import Profile
from latpred.profiles.profile_files import save_record
from latpred.profiles.target import Target, TargetQuery

_FIT_AND_EXIT_S = 1.0


def profile_to_refresh(target: Target) -> Profile:
    return library.own_profile(TargetQuery(**vars(target)), None, "to refresh")


def refresh(
    profile: Profile, runner: Runner, store: Store, deadline: Deadline, report: Report
) -> None:
    record, earlier = profile.record, profile.record.slowdown
    record.check_platform(runner.platform)
    names = reference_names(limits_for(runner), earlier.references if earlier else ())
    watch = ReferenceWatch(
        runner,
        store,
        reference_models(names, record.target),
        deadline.clock,
        with_neighbours=earlier is None or earlier.neighbours is None,
    )
    cooling = Cooling(runner, deadline.left_s, deadline.clock, deadline.sleep)
    cooling.wait(runner.health(), deadline.left_s / 2, lambda x: report(COOLING, describe_heat(x)))
    collect_handling(runner, store, deadline)
    while deadline.left_s > _FIT_AND_EXIT_S and watch.visit():
        report("Timing the reference networks", "")
    watch.complete_rounds(2)
    if not (loops := stored_loops(store, since=watch.since)):
        raise DeviceError(
            f"No reference network could be timed on {record.target}. Check it with: "
            f"latpred doctor --device {record.target.device}"
        )
    knows_speed = earlier is not None and earlier.knows_speed
    profiled_ms = {name: times["best"] for name, times in statistics_of(loops).items()}
    for name, times in earlier.references.items() if earlier else ():
        now_ms = profiled_ms.get(name, times.profiled_ms)
        profiled_ms[name] = times.profiled_ms if knows_speed else min(times.profiled_ms, now_ms)
    slowdown = fit_slowdown(profile, loops, profiled_ms, loops, earlier)
    if not knows_speed:  # the fastest that it has been seen is taken for its speed at that time
        slowdown = replace(slowdown, best=1.0, knows_speed=False)
    handling = fit_stored_handling(store) or record.handling
    record = replace(record, slowdown=slowdown, handling=handling)
    save_record(record, profile.checksum, record.target.folder)
