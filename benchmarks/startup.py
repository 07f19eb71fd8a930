"""The time and memory of one whole `latpred predict` process, on a ResNet-18 file."""

import os
import subprocess
import sys
import time
from statistics import median

from benchmarks.setting import clean_setting, report, run_latpred

_RUNS = 7


def main() -> None:
    seconds, megabytes = [], []
    with clean_setting(("resnet18",)) as (path,):
        run_latpred("profile", "--device", "local", "--budget", "1m")
        command = [sys.executable, "-m", "latpred", "predict", str(path), "--device", "local"]
        for _ in range(_RUNS):
            start = time.monotonic()
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit("latpred predict failed.")
            seconds.append(time.monotonic() - start)
            megabytes.append(usage.ru_maxrss * 1024 / 1e6)
    report("Median time", f"{median(seconds):.2f} s", "under 1.5 s", median(seconds) < 1.5)
    report("Peak memory", f"{max(megabytes):.0f} MB", "under 400 MB", max(megabytes) < 400)


if __name__ == "__main__":
    main()
