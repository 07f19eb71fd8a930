"""Every method, nn-Meter's recipe and a whole-graph network, each with the same time to measure."""

import argparse

import latpred
from benchmarks.setting import CNNS, MODERN, clean_setting
from benchmarks.whole_graph import predict_whole
from latpred.loading.models import load_model
from latpred.predictors.accuracy import error_percent, scores
from latpred.profiler.timing.protocol import latency_ms
from latpred.profiler.timing.store import Role, open_store
from latpred.profiles.profile_files import load_profile


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", default="3m", help="for the profile, and for the recipe")
    budget = parser.parse_args().budget
    with clean_setting((*CNNS, *MODERN)) as paths:
        folder = latpred.profile("local", budget=budget).path
        evaluation = latpred.evaluate(paths, "local", nn_meter_budget=budget)
        with open_store(folder, load_profile(folder, "").record.platform) as store:
            known = [
                (store.graph(role, tally.name), latency_ms(store.visits(role, tally.name)))
                for role in (Role.TRAINING, Role.VALIDATION)
                for tally in store.tallies(role)
                if tally.visits
            ]
        whole_ms = predict_whole(known, [load_model(path).graph for path in paths])
    errors = list(map(error_percent, whole_ms, (row.measured_ms for row in evaluation.models)))
    for name, score in (evaluation.methods | {"whole-graph": scores(errors)}).items():
        print(f"{name:16} mean error {score['mape']:5.1f}%, {score['within_10']:.0f}% within 10%")
    print(f"The whole-graph network learned from the profile's {len(known)} networks.")


if __name__ == "__main__":
    main()
