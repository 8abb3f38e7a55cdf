# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # CBR against Poisson
#
# Two loads with the same mean rate can meet very different latencies. Evenly spaced frames never
# queue below a device's capacity, while Poisson arrivals do, as real traffic does.
#
# Set `RUN` to the folder of any `gaplab run patterns` or `gaplab demo`. Without it, the notebook
# loads the simulated lab's queue.

# %% tags=["parameters"]
RUN = None

# %%
from tempfile import mkdtemp

from IPython.display import display

import gaplab

if RUN is None:
    small = {"loads": [0.3, 0.6, 0.8], "duration": "0.5s"}
    small["patterns"] = ["cbr", "poisson"]
    RUN = gaplab.run("patterns", testbed="sim", seed=1, out=mkdtemp(), quiet=True, **small).path
run = gaplab.open_run(RUN)
trials = {
    (trial.pattern, trial.load): trial
    for trial in run.trials
    if run.kind_of(trial.experiment) == "patterns" and trial.valid
}
loads = sorted(load for pattern, load in trials if pattern == "cbr" and ("poisson", load) in trials)
if not loads:
    raise ValueError(f"{RUN} has no load with both patterns: make one with `gaplab run patterns`.")

# %% [markdown]
# ## Latency against load, beside theory

# %%
for (pattern, load), trial in trials.items():
    mean = trial.mean_latency_ns
    theory_ns = trial.results.get("theory_ns")
    theory = f"theory {theory_ns / 1e3:6.2f} µs" if theory_ns else "no theory"
    print(
        f"load {load:.2f} {pattern:8} mean {mean.value / 1e3:6.2f} ± {mean.uncertainty / 1e3:.2f} µs"
        f"  {theory}  ({trial.source})"
    )
display(gaplab.figures(run)["patterns"])

# %% [markdown]
# ## Is the difference real?
#
# A is CBR and B is Poisson, at the highest load. Their gaps differ by design, apart from the mean.

# %%
cbr, poisson = (gaplab.analyze_trial(run, trials[name, loads[-1]]) for name in ("cbr", "poisson"))
gaplab.compare(cbr, poisson)

# %% [markdown]
# ## Why the intervals are wide
#
# A queue stays long for a while, so slow packets come together and tell less than their number
# suggests.

# %%
latencies = poisson.samples("latency")
low, high = poisson.latency_intervals_ns["mean"]
naive = 1.96 * latencies.std(ddof=1) / len(latencies) ** 0.5
print(
    f"The mean is good to ± {(high - low) / 2:,.0f} ns; independent samples would give ± {naive:,.0f}."
)
display(poisson.figures()["latency-time-series"])
