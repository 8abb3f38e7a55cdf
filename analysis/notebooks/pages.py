# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Page size
#
# A forwarder touches every buffer of its rings in turn. On 4 KiB pages that takes more translations
# than the CPU's TLB or the IOMMU's can hold; on 2 MiB pages a handful do.
#
# Set `RUN` to the folder of any `gaplab run pages`. Without it, the notebook measures this machine's
# CPU on plain memory, which needs no NIC.

# %% tags=["parameters"]
RUN = None

# %%
from tempfile import mkdtemp

from IPython.display import display

import gaplab

if RUN is None:
    small = {"pages": ["4K", "2M"], "sizes": [64], "duration": "0.1s"}
    RUN = gaplab.run("pages", testbed="sim", out=mkdtemp(), quiet=True, **small).path
run = gaplab.open_run(RUN)
summaries = [summary for summary in run.summaries if run.kind_of(summary.experiment) == "pages"]
if not summaries:
    raise ValueError(f"{RUN} is no run of pages: make one with `gaplab run pages`.")


def mean(value):
    """A figure from several repeats comes with its uncertainty."""
    return value["value"] if isinstance(value, dict) else value


# %% [markdown]
# ## Against small pages
#
# Emulated rows have no speed, since a guest's time says nothing about hardware.

# %%
for summary in summaries:
    print(f"{summary.title} ({summary.source})")
    small_pages = {}
    for row in summary.rows:
        case = f"{row['frame_size']} B in batches of {row['batch_size']}"
        case += "" if row.get("iommu", True) else ", no IOMMU"
        if "forwarded_pps" in row:
            pps = mean(row["forwarded_pps"])
            gain = pps / small_pages.setdefault(case, pps) - 1
            print(f"  {row['pages']:>2}, {case}: {pps / 1e6:.2f} Mpps, {gain:+.0%}")
        elif "iotlb_misses_per_packet" in row:
            misses = mean(row["iotlb_misses_per_packet"])
            print(f"  {row['pages']:>2}, {case}: {misses:.3g} IOTLB misses for each packet")
for figure in gaplab.figures(run).values():
    display(figure)

# %% [markdown]
# ## All of it
#
# Each row says what the kernel has confirmed, or why the host could not do it.

# %%
display(run)
