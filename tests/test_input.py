"""Input as people type it, damaged, or far too large: it is read rightly, or refused by name."""

import itertools
import json
import math
import pickle
import random
import shutil
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from capture_files import START, analyze, noted
from support import probe_frame

import gaplab
from gaplab import InputError, Traffic
from gaplab.calibration.cables_file import read_cables
from gaplab.calibration.record import read_calibration
from gaplab.experiments.builtin import patterns, precision
from gaplab.experiments.parameters import bind_parameters
from gaplab.experiments.sweeps import sweep
from gaplab.experiments.testbeds.description import read_description
from gaplab.schema.patterns import Pattern
from gaplab.schema.quantities import Rate, parse_count, parse_length, parse_time
from gaplab.schema.sizes import Sizes

ONE = 'count = 1\nrate = "1Mpps"\n'


def saved(text, name="file"):
    Path(name).write_text(text, encoding="utf-8", newline="")
    return Path(name)


def traffic(text):
    return Traffic.of(saved(text))


def description(text):
    return read_description(saved(text))


def gaps(text):
    return Pattern.parse(f"file:{saved(text)}").shape["gaps"]


def cables(text):
    return [list(column) for column in read_cables(saved(text))]


def loads(text):
    return bind_parameters(patterns.experiment, {"loads": text}).keywords["loads"]


def rates(text):
    return bind_parameters(precision.experiment, {"rates": text}).keywords["rates"]


def shown(value):
    return getattr(value, "__name__", None) or ascii(value)[:40]


@pytest.mark.parametrize(
    ("read", "text", "meant"),
    [
        (Rate.parse, "1\u202f500\xa0000 pps", Rate(1.5e6, "pps")),
        (Rate.parse, "941 Mbits/sec", Rate(941e6, "bps")),
        (parse_time, "\u22122,5 µsec", -2500),
        (parse_time, "2 minutes", 120e9),
        (parse_length, "1,5 metres", 1.5),
        (lambda text: Sizes.parse(text).mean, "64 bytes; 128 bytes", 96),
        (lambda text: Pattern.parse(text).shape["deviation"], "normal:25%", 0.25),
        (loads, "0,3; 0,5", [0.3, 0.5]),
        (loads, "0,0.5,1", [0, 0.5, 1]),
        (loads, "30%,50%", [0.3, 0.5]),
        (rates, "1,5Mpps;2Mpps", ["1,5Mpps", "2Mpps"]),
        (gaps, "Gap (microseconds)\n1.5\n", [1500]),
        (gaps, "GapUs\n1,5\n2,5\n", [1500, 2500]),
        (gaps, "GapNanoSeconds\n1.5\n", [1.5]),
        (gaps, "# gap_us\n1.5\n", [1500]),
        (gaps, "My trace\n# gap_us\n1.5\n", [1500]),
        (gaps, "2024-01-05\nn,gap\n1,148.75\n2,301.5\n", [148.75, 301.5]),
        (gaps, "\uff11\uff15\n", [15]),
        (gaps, "red,346\nblue,2659\n", [346, 2659]),
        (gaps, 'gap_us,\n"1,5",\n"2,25",\n', [1500, 2250]),
        (gaps, "gap_ns\n1,500.25\n", [1500.25]),
        (cables, "Lab 2\ncm;us\n200;0,5\n", [[2], [500]]),
        (cables, "cable's length,cable's latency\n2,320\n", [[2], [320]]),
        (cables, "# length_cm latency_usec\n200 0.5\n", [[2], [500]]),
        (cables, "red, 2, 320\nblue, 8.5, 352\n", [[2, 8.5], [320, 352]]),
    ],
    ids=shown,
)
def test_what_is_clear_is_read(read, text, meant):
    assert read(text) == meant


@pytest.mark.parametrize(
    ("read", "text", "cause"),
    [
        (Rate.parse, "1e308Gpps", "impossible"),
        (parse_count, "1.000", "ambiguous"),
        (Sizes.parse, "64 64", "ambiguous"),
        (Pattern.parse, "on-off:1,000us:4ms", "ambiguous"),
        (Pattern.parse, "burst:3 2", "no number"),
        (Pattern.parse, [1e308, 1e308], "100 days"),
        (Pattern.parse, b"cbr", "no pattern"),
        (loads, "0,5", "ambiguous"),
        (rates, "1,5Mpps", "ambiguous"),
        (gaps, "gap (cycles)\n5\n", "unit 'cycles'"),
        (gaps, "time_ns\n1000\n2000\n", "has times"),
        (cables, "length [in],latency\n2,320\n", "unit 'in'"),
        (cables, "length;latency\nin;ns\n2;320\n", "unit 'in'"),
        (gaps, "1 500\n300\n", "line 1"),
        (gaps, "n,gap_ns\n1,2\n2,3,5\n", "line 3 has too many cells"),
        (cables, "2;1.320\n8;1.352\n", "ambiguous"),
        (cables, "2,n/a\n8,352\n9,400\n", "line 1"),
        (cables, "name,length,latency\na,2,320\nTotal,2,320\n", "line 3 sums up"),
        (traffic, 'count = 1\nrtae = "1Mpps"', "did you mean 'rate'"),
        (traffic, "count = 1\nrate = 1Mpps", "in quotes"),
        (traffic, "count =\xa01", "plain spaces"),
        (traffic, f"{ONE}seed = true", "seed"),
        (traffic, f'{ONE}udp.dst = "5,001"', "ambiguous"),
        (traffic, f'{ONE}script = "\\u0000"', "zero byte"),
        (traffic, f"{ONE}seed = {'9' * 5000}", "digits"),
        (description, "[ports.a]\nname = 'sim:10G'\n[paths.x]\nreciever = 'a'", "'receiver'"),
        (description, "[paths.x]\nreceiver = 'a'", "no port 'a', nor any other"),
        (
            description,
            "links = [['a:eth0', 'a:eth1']]\n[hosts.a]\nkind = 'namespace'\ninterfaces.eht0 = {}",
            "did you mean 'eth0'",
        ),
    ],
    ids=shown,
)
def test_what_is_unclear_or_impossible_is_refused(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_a_path_s_headers_are_written_like_a_flow_s_fields():
    route = description("ports.a.name = 'x'\n[paths.p]\nreceiver = 'a'\nheaders.ip.ttl = 9")
    assert route.paths["p"].headers == {"ip.ttl": "9"}


@pytest.mark.parametrize(
    ("read", "given", "limit"),
    [
        (Traffic.of, "/dev/zero", "16 MiB"),
        (Pattern.parse, "file:/dev/zero", "64 MiB"),
        (lambda file: gaplab.analyze("x", calibration=file), "/dev/zero", "16 MiB"),
        (traffic, "a = " + "[" * 9999 + "]" * 9999, "32 deep"),
        (description, "a" + ".a" * 99_999 + " = 1", "32 deep"),
        (traffic, "[[flow]]\n" * 100_000, "65,536 tables"),
        (traffic, "[[flow]]\n" * 3000, "2,048"),
        (traffic, f'{ONE}udp.dst = "{"1," * 9999}1"\n[[flow]]\ncopies = 2000', "10,000,000"),
        (gaplab.Flow.parse, "name=" + "a" * 200_000, "128 KiB"),
        (Sizes.parse, itertools.repeat(64), "1,000,000"),
        (gaps, "1" * 70_000, "64 KiB"),
        (gaps, "\n" * 6_000_000, "five million rows"),
        (lambda text: gaplab.analyze(saved(text)), "1" * 300_000, "64 KiB"),
        (lambda data: gaplab.analyze(bytes_saved(data)), "28b52ffd00a8", "128 MiB"),
        (lambda data: gaplab.analyze(bytes_saved(data)), "28b52ffda001000008", "128 MiB"),
        (cables, "2,320,1\n" * 3_500_000, "ten million cells"),
        (loads, range(10**15), "100,000 points"),
        (lambda points: next(sweep(SimpleNamespace(), points)), itertools.count(), "100,000"),
        (
            lambda lists: gaplab.run("throughput", testbed="sim", quiet=True, **lists),
            {"sizes": [64] * 400, "losses": [0] * 400},
            "100,000 points",
        ),
    ],
    ids=shown,
)
def test_past_a_limit_the_refusal_names_it(read, given, limit):
    with pytest.raises(InputError, match=limit):
        read(given)


def bytes_saved(digits):
    Path("file").write_bytes(bytes.fromhex(digits) + bytes(20))
    return "file"


def test_a_refusal_quotes_only_the_ends_of_a_vast_value():
    with pytest.raises(InputError, match=r"write it like 1Mpps") as refusal:
        Rate.parse("1" * 10**6)
    assert len(str(refusal.value)) < 2000


def test_damaged_sequence_numbers_do_not_draw_a_schedule_for_ever():
    numbers = [0, 1, 2, *(n * (2**31 - 9) % 2**32 for n in range(1, 300))]
    packets = [(START + 1000 * place, probe_frame(n)) for place, n in enumerate(numbers)]
    result = analyze(packets, rate="1Mpps", pattern="poisson", seed=1)
    assert (result.mse_ns2, noted(result, "leap too far")) == (None, True)


def test_values_too_close_for_a_float_still_have_a_histogram():
    found = gaplab.analyze(saved("latency_ns\n9000000000000000.001\n9000000000000000\n"))
    assert found.histogram("latency").binned(9e15 - 9, 9e15 + 9)[1].sum() == 1


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(folder))
        small = {"sizes": [64], "rate": ["5kpps"], "duration": "50ms", "stamps": "software"}
        return gaplab.calibrate_loopback(
            testbed="sim", out=folder / "run", quiet=True, **small
        ).path


class Trap:
    def __reduce__(self):
        return (open, ("sprung", "w"))


def array_of_objects():
    np.save("objects.npy", np.array([Trap()]))
    return Path("objects.npy").read_bytes()


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("run.json", lambda _: b"[" * 99_999),
        ("calibration.json", lambda _: b"{}"),
        ("trials/0001/trial.json", lambda old: old.replace(b'"number": 1', b'"number": 2')),
        ("trials/0001/setup.json", lambda old: old[:99]),
        ("trials/0001/samples.npy", lambda old: old[:-9]),
        ("trials/0001/samples.npy", lambda old: old.replace(b"sent_ps", b"sent_ns")),
        ("trials/0001/samples.npy", lambda _: pickle.dumps(Trap())),
        ("trials/0001/samples.npy", lambda _: array_of_objects()),
    ],
)
def test_a_damaged_file_of_a_run_is_named_and_never_executed(calibrated, name, damage):
    file = Path(shutil.copytree(calibrated, "run"), name)
    file.write_bytes(damage(file.read_bytes()))

    def use(run):
        return run.samples(run.trials[0]), run.expected(run.trials[0]), gaplab.figures(run)

    with pytest.raises(InputError, match=name):
        use(gaplab.open_run("run"))
    assert not Path("sprung").exists()


def test_a_calibration_with_no_real_offset_is_refused(calibrated):
    stored = json.loads((calibrated / "calibration.json").read_text())
    stored["points"][0]["offset_ns"]["value"] = math.nan
    with pytest.raises(InputError, match="damaged"):
        read_calibration(saved(json.dumps(stored)))


def test_mutated_text_is_read_or_refused():
    samples = [
        (traffic, f'{ONE}[[flow]]\nsize = "64:7,594:4"\nip.src = "random:198.18.0.0/24"\n'),
        (description, "rates = ['1,5 Mpps']\n[devices.a]\nservice_time = '10us'\nsize = 64\n"),
        (cables, "Lab\nLength;Latency\nm;us\n2;0,32\n8,5;0,352\n"),
        (Pattern.parse, "on-off:1ms:4,5ms"),
    ]
    pieces = [*',;.:-+/= \n"#[0', "", "e999", "9" * 30, "nan", "²", "\xa0", "\0"]
    draw, read_well = random.Random(1), 0
    for read, text in samples * 400:
        for at in draw.choices(range(len(text)), k=draw.randint(1, 3)):
            text = text[:at] + draw.choice(pieces) + text[at + draw.randrange(3) :]
        with suppress(InputError):
            read_well += bool(read(text))
    assert 50 < read_well < 1000
