# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Calibration
#
# With no device in the path, all latency is the tester's own. Its mean is the offset that later
# latencies are corrected by, and its spread is the noise floor.
#
# Set `RUN` to the folder of any run with a loopback, such as that of `gaplab calibrate loopback` or
# `gaplab demo`. Without it, the notebook calibrates the simulated lab.

# %% tags=["parameters"]
RUN = None

# %%
from tempfile import mkdtemp

import numpy as np
from IPython.display import display

import gaplab

if RUN is None:
    small = {"sizes": [64, 1518], "rate": "50kpps", "duration": "0.1s"}
    RUN = gaplab.run("loopback", testbed="sim", seed=1, out=mkdtemp(), quiet=True, **small).path
run = gaplab.open_run(RUN)
trials = [
    trial for trial in run.trials if run.kind_of(trial.experiment) == "loopback" and trial.valid
]
if not trials:
    raise ValueError(
        f"{RUN} has no valid loopback trial: make one with `gaplab calibrate loopback`."
    )

# %% [markdown]
# ## The offset for each frame size
#
# Latency runs from first bit to first bit, so an offset that grows with the size is the tester's
# own copying.

# %%
for trial in trials:
    offset = trial.offset_ns
    print(
        f"{trial.size:4} B: {offset.value:,.1f} ± {offset.uncertainty:,.1f} ns, "
        f"noise {trial.noise_ns:,.1f} ns ({trial.source})"
    )
display(gaplab.figures(run)["loopback"])

# %% [markdown]
# ## Does it hold still?
#
# One offset serves only if the latency does not wander. The time series shows that, and so does the
# correlation of each sample with the next. The more of it there is, the less each further sample is
# worth, which the intervals allow for.

# %%
loopback = gaplab.analyze_trial(run, trials[0])
latencies = loopback.samples("latency")
if latencies.std() > 0:
    print(f"Correlation of neighbours: {np.corrcoef(latencies[:-1], latencies[1:])[0, 1]:+.2f}")
low, high = loopback.latency_intervals_ns["p50"]
print(f"Median {loopback.latency_ns.p50:,.1f} ns, at 95 % between {low:,.1f} and {high:,.1f} ns")
display(loopback.figures()["latency-time-series"])
