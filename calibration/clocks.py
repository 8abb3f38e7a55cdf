"""One clock against another: offset, drift and stability."""

from dataclasses import dataclass

import numpy as np

from ..analysis.statistics.histogram import Floats
from ..analysis.statistics.intervals import mean_of, student_t
from ..schema.statistics import Estimate

MIN_READINGS = 100
FEWEST_TO_CONVERT = 20
_STRETCHES = 10
_STEADY_NS = 1e9


@dataclass(frozen=True)
class ClockFit:
    offset_ns: Estimate
    """At the reference's zero. The uncertainty also holds for any time within the readings."""
    drift_ppm: Estimate
    times_ns: Floats
    offsets_ns: Floats

    @property
    def residuals_ns(self) -> Floats:
        return self.offsets_ns - self.offset_ns.value - 1e-6 * self.drift_ppm.value * self.times_ns


def _median_slope(x: Floats, y: Floats) -> float:
    """Theil and Sen's, which a quarter of wild points does not move."""
    earlier, later = np.triu_indices(len(x), 1)
    return float(np.median((y[later] - y[earlier]) / (x[later] - x[earlier])))


def fit_clock(times_ns: Floats, readings_ns: Floats, bounds_ns: Floats) -> ClockFit:
    """Each reading was taken within its bound of the reference's time."""
    offsets = readings_ns - times_ns
    slope = _median_slope(times_ns, offsets)
    offset = np.median(offsets - slope * times_ns)
    # How the drift differs from stretch to stretch covers wander as well as noise.
    stretches = np.array_split(np.arange(len(offsets)), _STRETCHES)
    slopes = [_median_slope(times_ns[part], offsets[part]) for part in stretches]
    spread = student_t(_STRETCHES - 1) * np.std(slopes, ddof=1) / np.sqrt(_STRETCHES)
    # Each reading lies between two reads of the reference. Where it lies is systematic, so no
    # averaging removes that bound.
    bound = np.median(bounds_ns) + np.percentile(abs(offsets - offset - slope * times_ns), 95)
    drift = Estimate(value=1e6 * slope, uncertainty=1e6 * spread)
    return ClockFit(Estimate(value=offset, uncertainty=bound), drift, times_ns, offsets)


def allan_deviation(times_ns: Floats, offsets_ns: Floats) -> tuple[Floats, Floats]:
    """Averaging times in seconds, an octave apart, and the overlapping deviation at each."""
    grid, step = np.linspace(times_ns[0], times_ns[-1], len(times_ns), retstep=True)
    phase = np.interp(grid, times_ns, offsets_ns)
    spans = 2 ** np.arange(int(np.log2(len(phase) / 4)) + 1)
    curvatures = (phase[2 * m :] - 2 * phase[m:-m] + phase[: -2 * m] for m in spans)
    deviations = np.array([np.sqrt(np.mean(curvature**2) / 2) for curvature in curvatures])
    return spans * step / 1e9, deviations / (spans * step)


@dataclass(frozen=True)
class Conversion:
    times_ns: Floats
    """On the reference."""
    uncertainty_ns: float
    """Of their mean, at 95 %, without the `bound_ns`."""
    bound_ns: float
    """Half the time between the two reads of the reference that enclose a reading."""
    drift_ppm: float


def convert(stamps_ns: Floats, readings: Floats) -> Conversion:
    """Takes a clock's timestamps to the reference. Each reading is a row as `fit_clock` takes them."""
    _, own, _ = readings.T
    during = (own >= stamps_ns.min()) & (own <= stamps_ns.max())
    times, own, bounds = (readings[during] if during.sum() >= FEWEST_TO_CONVERT else readings).T
    slope = _median_slope(times, own - times)
    offsets = own - times - slope * times
    distances = abs(offsets - np.median(offsets))
    # A reading that was interrupted has a wide bound.
    sound = (bounds <= 2 * np.median(bounds)) & (distances <= 3 * np.percentile(distances, 90))
    own, offsets = own[sound], offsets[sound]
    # Oscillators wander, so a long trial gets an offset for each stretch.
    count = np.clip(np.ptp(own) // _STEADY_NS, 1, max(1, len(own) // FEWEST_TO_CONVERT))
    places = [part.mean() for part in np.array_split(own, count)]
    local = [part.mean() for part in np.array_split(offsets, count)]
    spread = mean_of(offsets - np.interp(own, places, local))
    return Conversion(
        times_ns=(stamps_ns - np.interp(stamps_ns, places, local)) / (1 + slope),
        uncertainty_ns=spread.uncertainty if spread else np.ptp(offsets),
        bound_ns=float(np.median(bounds)),
        drift_ppm=1e6 * slope,
    )
