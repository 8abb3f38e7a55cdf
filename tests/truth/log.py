"""What really happened in a trial, from the simulation's log alone."""

from dataclasses import dataclass

import numpy as np

_ROW = [("event", "U9"), ("time_ps", "i8"), ("frame", "i8"), ("size", "i8"), ("detail", "i8")]


@dataclass(frozen=True)
class Truth:
    sent: np.ndarray
    """A row for each measured frame. `frame` counts from 0, and `detail` is the flow."""
    copies: np.ndarray
    """A row for each copy that reached the far port while the trial ran, in order of arrival."""
    dropped: np.ndarray
    """The numbers of the frames of which the device has dropped a copy."""
    stalled_ns: float
    """For how long in all the tester's CPU stood still."""

    @property
    def flows(self):
        return self.sent["detail"]

    @property
    def gaps_ns(self):
        return np.diff(self.sent["time_ps"]) / 1e3

    @property
    def span_ns(self):
        return float(self.gaps_ns.sum())

    @property
    def rate_pps(self):
        return 1e9 * (len(self.sent) - 1) / self.span_ns

    @property
    def lost(self):
        """How many frames came out neither whole nor damaged."""
        return len(self.sent) - len(np.unique(self.copies["frame"]))

    @property
    def still_inside(self):
        """The frames that the device had neither dropped nor passed on when the trial ended."""
        return np.setdiff1d(self.sent["frame"], np.r_[self.copies["frame"], self.dropped])

    def latencies_ns(self, copies):
        """From first bit to first bit."""
        return (copies["time_ps"] - self.sent["time_ps"][copies["frame"]]) / 1e3

    def count_reordered(self, copies):
        """How many of these first copies came after a later frame of their own flow."""
        frames, late = copies["frame"], np.zeros(len(copies), bool)
        for flow in np.unique(self.flows):
            own = self.flows[frames] == flow
            late[own] = frames[own] < np.maximum.accumulate(frames[own])
        return int(late.sum())


def read_last_trial(file):
    lines = file.read_text().rpartition("trial,")[2].splitlines()[1:]
    rows = np.loadtxt(lines, _ROW, delimiter=",", ndmin=1) if lines else np.empty(0, _ROW)
    is_stall = rows["event"] == "stall"
    stalled_ns, rows = rows["detail"][is_stall].sum() / 1e3, rows[~is_stall]
    is_sent = rows["event"] == "sent"
    # Frames are numbered on from trial to trial, and an earlier trial's may still come out.
    rows["frame"] -= rows["frame"][is_sent].min(initial=2**62)
    sent, rows = rows[is_sent], rows[~is_sent & (rows["frame"] >= 0)]
    is_dropped = rows["event"] == "dropped"
    return Truth(sent, rows[~is_dropped], rows["frame"][is_dropped], stalled_ns)
