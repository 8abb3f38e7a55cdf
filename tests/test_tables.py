"""Columns of times and histograms, as people and programs save them."""

from pathlib import Path

import numpy as np
import pytest
from capture_files import PLAIN, START, noted
from support import HERE, tshark, write_pcap

import gaplab


def analyze(text, **options):
    Path("t.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return gaplab.analyze("t.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        "1000\n2500\n4250\n",
        "1800000000.000001000\n1800000000.000002500\n1800000000.000004250",
        "1800000000000001000\r1800000000000002500\r1800000000000004250\r",
        "\ufeffTime (µs)\r\n1\r\n\r\n2,5\r\n4,25\r\n",
        "0,000001\n0,0000025\n0,00000425\n",
        "2 taps, run 5\n\nTIME_US;port\n1,0;3\n;\n2,5;3\n4,25;3\n",
        "# time_ms\n1.0e-03\n# warm\n2.5E-3\n4.25e-03\n",
        "packet\ttime\n-\tus\n1\t1\n2\t2.5\n3\t4.25\n",
        "1,1000\n2,2500\n3,4250\n",
        "1 us\n2.5 us\n4250 ns\n",
        '"No.","Time","Info"\n"1","0.000001","a, b"\n"2","0.0000025","c"\n"3","0.00000425",""\n',
        "gap_ns\n1500\n1750\n",
        "gap_ns,\n1500,\n1750,\n",
        "GapInUs\n1.5\n1.75\n",
        "GapMicroSeconds\n1.5\n1.75\n",
        "Gap [µsec]\n1.5\n1.75\n",
        "gaplab's capture\n1000\n2500\n4250\n",
        "1\xa0us\n2,5\u202fus\n4,25 us\xa0\n",
    ],
)
def test_all_spellings_of_a_column_agree(text):
    result = analyze(text)
    assert (result.packets, list(result.samples("gaps"))) == (3, [1500, 1750])


@pytest.mark.parametrize(
    "text",
    [
        "-6.4,1\n1000,12\n1006.4,3\n",
        "\ufeffLatency (us);Count\r\n-0,0064;1\r\n1;12\r\n1,0064;3\r\n;\r\n",
        "count,value\n3,1006.4\n12,1000\n1,-6.4\n0,7\n",
        "latency_ns,count,cdf\n-6.4,1,0.06\n1000,12,0.81\n1006.4,3,1\n",
        "My run\nus,count\n-0.0064,1\n1,12\n1.0064,3\n",
        "Latency in us\nvalue,n\n-0.0064,1\n1,12\n1.0064,3\n",
        "  -6.4   1\n1e+03  12\n1006.4  3\n",
    ],
)
def test_all_spellings_of_a_histogram_agree(text):
    found = analyze(text).histogram("latency")
    assert (list(found.values_ns), list(found.counts)) == ([-6.4, 1000, 1006.4], [1, 12, 3])


@pytest.mark.parametrize(
    "text",
    [
        "latency_us\n12,5\n10,5\n13,25\n",
        "count,latency_us\n1,12.5\n2,10.5\n3,13.25\n",
        "latency_us,n\n12.5,1\n10.5,2\n13.25,3\n",
    ],
)
def test_a_column_of_latencies_is_not_taken_for_a_histogram(text):
    assert list(analyze(text).samples("latency")) == [12_500, 10_500, 13_250]


def test_options_say_what_the_numbers_are():
    text = "400,1\n1000,7\n1600,1\n"
    assert noted(analyze(text, rate="1Mpps"), "no gaps to compare")
    gaps = analyze(text, values="gaps", rate="1Mpps")
    assert (gaps.mse_ns2, gaps.micro_bursts, gaps.rate_error) == (pytest.approx(80_000), 1, 0)
    assert analyze("1,5\n2,25\n", values="times", unit="ms").gaps_ns.max == 750_000
    assert analyze("5\n7\n", values="latency", unit="us", offset="1us").latency_ns.max == 6000


def test_a_column_from_tshark_gives_what_the_capture_gives():
    times = START + np.random.default_rng(1).integers(1, 9000, 30_000).cumsum()
    file = write_pcap("c.pcap", [(int(time), PLAIN) for time in times])
    column = analyze("\r\n".join(time for (time,) in tshark(file, "frame.time_epoch")))
    assert (column.gaps_ns, column.resolution_ns) == (gaplab.analyze(file).gaps_ns, 1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("time\n1\n2\n\n#N/A\n", "line 5: '#N/A' is no number"),
        ("time\nn/a\n1\n2\n", "line 2: 'n/a' is no number"),
        ("1\r\n2\r\nTotal\r\n", "line 3: 'Total' is no number"),
        ("time,port\n1.5,3\n2,5,3\n3.5,3\n", "line 3: it has too many cells"),
        ("100,1\n200,-4\n300,2\n", "line 2: '-4' is no count"),
        ("1,000\n2,500\n", "ambiguous mark"),
        ("n;time_ns\n1;1.000\n2;2.500\n", "ambiguous mark"),
        ("latency,count\nabout 5,1\n6,2\n", "line 2: 'about 5' is no number"),
        ("latency,count\n5,\n6,\n", "line 2: '' is no count"),
        ("latency_us\n1,5\n2,5\n3,25\n", "ambiguous mark"),
        ("latency_ns\n1 100\n2 500\n", "ambiguous mark"),
        ("n;time_ns\n1;1\n2;2\n3;1.007.000\n", "between thousands"),
        ("latency_ns,percent\n5,10\n6,90\n", "has shares"),
        ("latency (cycles)\n5\n6\n", "counts in cycles"),
        ("port,gap_ns\na,5\nb,6\nTotal,11\n", "line 4: it sums up"),
        ("Time,PacketRate\n1,5\n2,5\n", "throughput log"),
        ("900\n700\n800\n", "with --values"),
        ("1;2;3\n4;5;6\n", "3 columns"),
        ("1\n1e99\n", "no possible time"),
        ("nothing here\n", "no row of numbers"),
        ("time\n1\n2\n".encode("utf-16"), "not UTF-8"),
        (b"PK\x03\x04 a spreadsheet", "save it as CSV"),
    ],
)
def test_a_table_that_is_broken_or_ambiguous_is_refused(text, words):
    with pytest.raises(gaplab.InputError, match=words):
        analyze(text)


def test_options_that_do_not_fit_the_file_are_refused():
    analyze("1\n2\n")
    write_pcap("c.pcap", [(0, PLAIN)])
    assert "in pps" in HERE.refusal("analyze t.csv --rate 1Gbps")
    assert "holds no frames" in HERE.refusal("analyze t.csv --stamps osnt-plus")
    assert "no unit 'weeks'" in HERE.refusal("analyze t.csv --unit weeks")
    assert "is no table" in HERE.refusal("analyze c.pcap --unit us")
