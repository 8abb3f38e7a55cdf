#!/bin/busybox sh
# The guest's first process: mounts the host's files, and runs what guest_shell.py sends.
/bin/busybox --install -s /bin
set -e
mkdir -p /proc /sys /dev /host /tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do insmod "$module" || true; done

mount -t 9p -o trans=virtio,msize=512000,ro,cache=loose root /host
for folder in proc sys dev; do mount --bind /$folder /host/$folder; done
mount -t tmpfs -o mode=755 tmpfs /host/run
mkdir /host/run/bin /host/run/shared
mkdir -m 1777 /host/run/tmp
mount -t 9p -o trans=virtio,msize=512000 shared /host/run/shared
cp /host/run/shared/* /host/run/bin
# udev would do this.
chmod 666 /dev/vfio/vfio
set +e

export HOME=/run/tmp TMPDIR=/run/tmp
[ -e /host/run/bin/shim.so ] && export GAPLAB_DPDK_SHIM=/run/bin/shim.so
newline='
'

serve() {
    files=/tmp/$(basename "$1")
    exec <>"$1" >&0
    # Writing waits until the host has connected, whereas reading would fail at once.
    while echo; do
        read -r verb mark line && [ "$verb" = RUN ] || continue
        echo "$mark"
        # Through a pipe, so that a host that has gone cannot block the command's output.
        {
            eval "chroot /host /usr/bin/env PATH=/usr/sbin:/usr/bin:/sbin:/bin $line" 2>"$files.errors"
            echo $? >"$files.status"
        } | cat
        echo "$mark $(cat "$files.status") $(tail -n 1 "$files.errors")"
    done
}

until [ "$(ls /dev/vport* 2>/dev/null | wc -l)" -ge 4 ]; do sleep 0.05; done
for port in /dev/vport*; do serve "$port" & done
touch /host/run/shared/ready
wait
