# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Precision
#
# How closely do the gaps on the wire follow the schedule? Each rate control method is measured at the
# far end. The median error shows its usual precision, and the mean squared error (MSE) its stalls.
#
# Set `RUN` to the folder of any `gaplab run precision` or `gaplab demo`. Without it, the notebook
# measures the simulated lab.

# %% tags=["parameters"]
RUN = None

# %%
from tempfile import mkdtemp

from IPython.display import display

import gaplab

if RUN is None:
    small = {"rates": ["1Mpps"], "patterns": ["cbr"], "duration": "20ms", "search": False}
    RUN = gaplab.run("precision", testbed="sim", seed=1, out=mkdtemp(), quiet=True, **small).path
run = gaplab.open_run(RUN)
trials = [
    trial
    for trial in run.trials
    if run.kind_of(trial.experiment) == "precision" and trial.gap_error_ns and not trial.searching
]
if not trials:
    raise ValueError(f"{RUN} has no precision trial: make one with `gaplab run precision`.")

# %% [markdown]
# ## The methods side by side

# %%
for trial in trials:
    print(
        f"{trial.generator} {trial.rate_control:12} {trial.pattern:8} {trial.rate_pps:>12,.0f} pps  "
        f"median error {trial.gap_error_ns.p50:8,.1f} ns  MSE {trial.mse_ns2:12,.1f} ns²  "
        f"({trial.source}, {'valid' if trial.valid else 'NOT VALID'})"
    )
figures = gaplab.figures(run)
display(figures["precision"], figures["precision-tail"])

# %% [markdown]
# ## What makes the worst MSE
#
# Squares weigh rare, large errors most. If a thousandth of the gaps makes most of the MSE, look for
# stalls; a periodic one is named under the table. If not, the method itself is that coarse.

# %%
worst = gaplab.analyze_trial(run, max(trials, key=lambda trial: trial.mse_ns2))
squares = worst.samples("gap_errors") ** 2
squares.sort()
if squares.any():
    share = squares[-max(1, len(squares) // 1000) :].sum() / squares.sum()
    print(f"The worst thousandth of the gaps makes {share:.1%} of the MSE.")
worst
