# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # An OSNT capture
#
# OSNT-SUME writes its stamp into each frame, and tcpdump on its host adds times of its own. Only the
# card's are any good for gaps.
#
# Set `FILE` to any capture from the card. The one beside this notebook is **simulated**: our model
# of the card received 2,500 probes at 300 kpps, more than its host can take, and stamped word 7.

# %% tags=["parameters"]
FILE = "osnt-simulated.pcap.gz"

# %% [markdown]
# ## The card's stamps
#
# gaplab finds them by itself. If it cannot, name their words, as in `stamps="osnt-sume:rx=7,tx=6"`.

# %%
import numpy as np
from IPython.display import display

import gaplab

card = gaplab.analyze(FILE, quiet=True)
if not card.stamps:
    raise ValueError(f"{FILE} shows no card's stamps: give `analyze` their place with stamps=.")
card

# %% [markdown]
# ## The host's times give a believable wrong answer

# %%
host = gaplab.analyze(FILE, stamps="file", quiet=True)
for name, result in [("card", card), ("host", host)]:
    gaps = result.gaps_ns
    print(f"{name}: median gap {gaps.p50:,.1f} ns, std {gaps.std:,.1f} ns ({result.source})")
display(gaplab.figures(card, host)["comparison-2"])

# %% [markdown]
# ## Drops on the way to the host
#
# A dropped packet would look like one long gap, so only gaps between consecutive sequence numbers
# count.

# %%
if card.lost is None:
    print("These packets have no sequence numbers: compare the card's counter with the file.")
else:
    print(f"{card.lost:,} packets are missing, and {card.gaps_left_out:,} gaps are left out.")

# %% [markdown]
# ## The grid
#
# The counter moves in steps of 6.52 ns. Even a perfect sender's gaps fall on two neighbouring steps,
# which puts a floor under the MSE.

# %%
steps, counts = np.unique(np.round(card.samples("gaps") / card.resolution_ns), return_counts=True)
for place in np.sort(np.argsort(counts)[-5:]):
    print(
        f"{steps[place]:,.0f} steps = {steps[place] * card.resolution_ns:,.2f} ns: {counts[place]:,}"
    )
fit = gaplab.analyze(FILE, rate=1e9 / card.gaps_ns.mean, quiet=True)
print(
    f"MSE about the mean gap {fit.mse_ns2:,.1f} ns², of which the floor is {fit.mse_floor_ns2:.1f}"
)
