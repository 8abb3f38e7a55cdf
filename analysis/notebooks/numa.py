# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # NUMA placement
#
# A frame is written by one NIC, read by a core and sent by another NIC. Each step that leaves its
# node crosses the link between the sockets.
#
# Set `RUN` to the folder of any `gaplab run numa`. Without it, the notebook tries what this machine
# can do on plain memory, which needs no NIC.

# %% tags=["parameters"]
RUN = None

# %%
from tempfile import mkdtemp

from IPython.display import display

import gaplab

if RUN is None:
    small = {"duration": "0.1s"}
    RUN = gaplab.run("numa", testbed="sim", out=mkdtemp(), quiet=True, **small).path
run = gaplab.open_run(RUN)
summaries = [summary for summary in run.summaries if run.kind_of(summary.experiment) == "numa"]
if not summaries:
    raise ValueError(f"{RUN} is no run of numa: make one with `gaplab run numa`.")


def mean(value):
    """A figure from several repeats comes with its uncertainty."""
    return value["value"] if isinstance(value, dict) else value


# %% [markdown]
# ## From the fastest placement down
#
# Emulated rows have no speed: in a guest, remote memory costs nothing.

# %%
for summary in summaries:
    timed = [row for row in summary.rows if "forwarded_pps" in row]
    done = sum("not_done" not in row for row in summary.rows)
    print(f"{summary.title} ({summary.source}): {done} of {len(summary.rows)} placements")
    timed.sort(key=lambda row: -mean(row["forwarded_pps"]))
    for row in timed:
        share = mean(row["forwarded_pps"]) / mean(timed[0]["forwarded_pps"])
        print(f"  {share:4.0%}  {row['confirmed']}")
for figure in gaplab.figures(run).values():
    display(figure)

# %% [markdown]
# ## All of it
#
# Each row says what the kernel has confirmed, or why the host could not do it.

# %%
display(run)
