"""The client and the engine speak one protocol, or do not start."""

import json
import subprocess
import sys

import pytest
from support import CHECKOUT, HERE, output_of

from gaplab.generators import protocol
from gaplab.generators.hosts import Host, installed_engine
from gaplab.generators.process import Engine
from gaplab.schema.constants import ENGINE_VERSION
from gaplab.schema.errors import GaplabError, InputError


def test_the_generated_models_are_up_to_date():
    output_of(sys.executable, CHECKOUT / "generators/protocol/generate.py", "--check")


def host_that_says(line):
    return Host(prefix=("sh", "-c", 'echo "$0"; cat >/dev/null', line), name="the-lab")


@pytest.mark.parametrize("digest", [{}, {"digest": "0"}])
def test_an_engine_of_another_build_is_refused(digest):
    hello = json.dumps({"event": "hello", "version": ENGINE_VERSION, **digest})
    with pytest.raises(InputError, match=r"on the-lab is from another build.*install this gaplab"):
        Engine(host_that_says(hello))


def test_a_login_banner_is_not_taken_for_an_engine():
    with pytest.raises(GaplabError, match="other than gaplab's engine answers on the-lab"):
        Engine(host_that_says("Welcome"))


def test_a_faulty_request_is_refused_by_its_id_and_the_next_is_answered():
    lines = ['{"id": 7, "command": "dance"}', "{", '{"id": 8, "command": "stop", "job": 1}']
    with HERE.popen(installed_engine(), stdin=subprocess.PIPE) as engine:
        output, _ = engine.communicate("\n".join(lines))
    answers = [(event["id"], event["event"]) for event in map(json.loads, output.splitlines())]
    assert answers == [(None, "hello"), (7, "refused"), (None, "refused"), (8, "accepted")]


def test_a_name_that_is_not_utf8_is_refused():
    with Engine() as engine, pytest.raises(InputError, match="not UTF-8"):
        engine.open([protocol.PortRequest(name="packet:\udcff")])
