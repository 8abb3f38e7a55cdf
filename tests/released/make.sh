#!/bin/sh
# Writes files.tar.xz and shown.json with the `gaplab` and `python` on the PATH, which must be those
# of the first release, commit fa51cf7. Tests hold later versions to them, so they never change.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
mkdir "$work/files"
cd "$work/files"
export XDG_DATA_HOME="$work/data"

# Exit status 3 says that no trial is valid. Such a run has to open too.
run() {
    name=$1
    shift
    gaplab "$@" --seed 1 --quiet --out "runs/$name" >/dev/null || [ $? = 3 ]
}
sim="--testbed sim --calibration none"

run patterns run patterns --testbed sim --loads 0.1,0.5 --patterns poisson --duration 10ms --repeats 2 \
    --stamps software
run loopback calibrate loopback --testbed sim --sizes 64 --rate 5kpps --duration 80ms
run cables calibrate cables --testbed sim --lengths 2m,50m --duration 80ms
run timestamps run timestamps $sim --rates 5kpps --duration 80ms
run precision run precision $sim --rates 100kpps --duration 2ms
run throughput run throughput $sim --sizes 64 --duration 5ms --width 0.2
run qos run qos $sim --loads 0.1 --duration 30ms
run validate run validate $sim --frames 200
run pages run pages $sim --sizes 64 --batches 32 --duration 10ms

cat > flows.toml <<'END'
duration = "30ms"

[[flow]]
name = "voice"
rate = "2kpps"

[[flow]]
name = "bulk"
rate = "5kpps"
size = 256
END
run flows run flows $sim --traffic flows.toml --stamps software

# The manual's own script.
sed -n "/^cat > sizes.py/,/^END/p" "$here/programs/experiments.md" | sh
run sizes run sizes.py $sim --sizes 64,1518

run veth run patterns --testbed veth --calibration none --loads 0.3 --patterns cbr --duration 50ms
run driver run driver --testbed veth --batches 32 --rings 256 --interrupts 0us --duration 20ms

mkdir captures
gaplab send --port sim:10G --rate 1Mpps --count 200 --quiet --record captures/cbr.pcap >/dev/null
gaplab send --port sim:10G --rate 1Mpps --count 200 --pattern poisson --seed 1 --size 128 --quiet \
    --record captures/poisson.pcapng >/dev/null
gaplab analyze captures/cbr.pcap --rate 1Mpps --quiet --out analyses/cbr >/dev/null
gaplab analyze captures/poisson.pcapng --rate 1Mpps --pattern poisson --seed 1 --quiet \
    --out analyses/poisson >/dev/null
cp captures/cbr.pcap captures/copy.pcap
gaplab latency captures/cbr.pcap captures/copy.pcap --offset=-300ns --quiet --out analyses/taps >/dev/null

python "$here/pack.py" "$here"
