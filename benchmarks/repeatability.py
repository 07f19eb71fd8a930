"""How far two separate runs of `latpred measure` lie apart."""

from statistics import fmean

from benchmarks.setting import clean_setting, report, run_latpred


def main() -> None:
    with clean_setting() as paths:
        first, second = (run_latpred("measure", *paths, "--device", "local") for _ in range(2))
    gaps = []
    for path, one, other in zip(paths, first, second, strict=True):
        times = one["latency_ms"], other["latency_ms"]
        gaps.append(100 * (max(times) - min(times)) / fmean(times))
        print(f"{path.stem:26}{times[0]:9.2f}{times[1]:9.2f} ms{gaps[-1]:7.1f}%")
    report("Mean gap", f"{fmean(gaps):.1f}%", "at most 3%", fmean(gaps) <= 3)


if __name__ == "__main__":
    main()
