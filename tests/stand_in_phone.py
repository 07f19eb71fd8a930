"""A stand-in for `adb` and a phone. It runs the models here, and prints the real formats."""

import os
import shlex
import threading
import time

import numpy as np

ADB = """#!/bin/sh
cd {root}
[ "$1" = -s ] && [ "$2" = {serial} ] || {{ echo "error: device '$2' not found" >&2; exit 1; }}
[ -f outage ] && {{ rm outage; echo "error: device offline" >&2; exit 1; }}
[ -f state ] && {{ cat state >&2; exit 1; }}
here() {{ sed "s|/data/local/tmp|{root}/tmp|g; s|/sys/devices|{root}/sys|g"; }}
case $3 in
  get-state) echo device ;;
  push)
    [ -f full ] && {{ echo "adb: error: failed to copy: No space left on device"; exit 1; }}
    to=$(echo "$5" | here)
    cp -r "$4" "$to"
    [ -f "$to/batch/run.sh" ] && here <"$4/run.sh" >"$to/batch/run.sh"
    echo "$4: 1 file pushed, 0 skipped." ;;
  shell)
    PATH={root}/bin:$PATH sh -c "$(printf %s "$4" | here)" 2>errors | sed 's/$/\\r/' >output
    case $4 in *run.sh*) [ -f lost ] && {{ rm lost; exit 255; }} ;; esac
    cat output; cat errors >&2 ;;
esac
"""
TOOLS = {
    "getprop": '[ "$1" = ro.product.model ] && echo Stand-in || echo phone',
    "dumpsys": '[ "$1" = battery ] && echo "  temperature: 312" || echo "Thermal Status: 0"',
    "taskset": 'grep -qsx "$1" refused && exit 1; echo "$1" >mask; shift; exec "$@"',
    "pkill": "exit 1",
}
# Starting Python for each run would take longer than a phone does, so a thread here answers.
BENCHMARK_MODEL = '#!/bin/sh\necho "$@" >{root}/request\nexec cat {root}/reply\n'
UNAUTHORISED = "error: device unauthorized.\nThis adb server's $ADB_VENDOR_KEYS is not set"


class StandInPhone:
    serial = "192.0.2.7:5555"

    def __init__(self, root):
        self.root, self.has_gpu, self.runs = root, False, []
        self.is_newer = False  # LiteRT's benchmark_litert_model, with fewer flags and other words
        self.program = root / "benchmark_model"
        self._write(root / "path" / "adb", ADB.format(root=root, serial=self.serial))
        self._write(self.program, BENCHMARK_MODEL.format(root=root))
        for name, script in TOOLS.items():
            self._write(root / "bin" / name, f"#!/bin/sh\n{script}\n")
        for core, khz in enumerate((1800000, 1800000, 2800000, 2400000)):
            folder = root / f"sys/system/cpu/cpu{core}/cpufreq"
            self._write(folder / "cpuinfo_max_freq", f"{khz}\n")
            self._write(folder / "scaling_governor", "schedutil\n" if core < 2 else "walt\n")
        (root / "tmp").mkdir()
        os.mkfifo(root / "request")
        os.mkfifo(root / "reply")
        threading.Thread(target=self._serve, daemon=True).start()

    @staticmethod
    def _write(path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)

    def stop(self):
        (self.root / "request").write_text("")

    def _serve(self):
        while words := shlex.split((self.root / "request").read_text()):
            self.runs.append(dict(word.removeprefix("--").split("=", 1) for word in words))
            try:
                lines = self._benchmark(self.runs[-1])
            except (ValueError, RuntimeError) as error:
                lines = [f"ERROR: {error}", "ERROR: Benchmarking failed."]
            (self.root / "reply").write_text("\n".join(lines) + "\n")

    def _benchmark(self, flags):
        from ai_edge_litert.interpreter import Interpreter

        lines = ["INFO: STARTING!", f"INFO: Graph: [{flags['graph']}]"]
        if self.is_newer:
            lacking = [f"--{x}={flags[x]}" for x in flags if x.startswith(("use_xnn", "input_"))]
            lines += [f"WARN: Unconsumed cmdline flags: {' '.join(lacking)}"] * bool(lacking)
            name = "LITERT_CL" if "use_gpu" in flags and self.has_gpu else "TfLiteXNNPackDelegate"
            lines.append(
                f"VERBOSE: Replacing 4 out of 4 node(s) with delegate ({name}) node, yielding 1 "
                "partitions for subgraph 0."
            )
        elif "use_gpu" in flags and not self.has_gpu:
            lines.append(
                "INFO: Though GPU delegate is explicitly applied, the model graph will not be "
                "executed by the delegate."
            )
        else:
            lines.append(
                f"INFO: Explicitly applied {'GPU' if 'use_gpu' in flags else 'XNNPACK'} delegate, "
                "and the model graph will be completely executed by the delegate."
            )
        interpreter = Interpreter(flags["graph"], num_threads=int(flags["num_threads"]))
        interpreter.allocate_tensors()
        for details in interpreter.get_input_details():
            interpreter.set_tensor(details["index"], np.ones(details["shape"], details["dtype"]))
        for runs in (flags["warmup_runs"], flags["num_runs"]):
            times = []
            for _ in range(int(runs)):
                start = time.perf_counter_ns() // 1000
                interpreter.invoke()
                times.append(time.perf_counter_ns() // 1000 - start)
            lines.append(
                f"INFO: count=1 curr={times[0]}"
                if len(times) == 1
                else f"INFO: count={len(times)} first={times[0]} curr={times[-1]} min={min(times)} "
                f"max={max(times)} avg={np.mean(times):g} std={int(np.std(times))}"
            )
        return lines
