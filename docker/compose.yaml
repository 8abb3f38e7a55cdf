# generator ── near ── device ── far ── capture, on networks that the host has no address in.
#
#   docker compose up -d                     the three, for a testbed with hosts of kind "container"
#   docker compose --profile lab up lab      Jupyter on http://127.0.0.1:8888, with a token in its log
#   GAPLAB_VFIO_GROUP=42 docker compose --profile nic up -d nic      a generator on a real NIC

x-engine: &engine
  image: ${GAPLAB_IMAGE:-gaplab-generator}
  build:
    context: .
    dockerfile: generator.Dockerfile
    args: &base
      GAPLAB_BASE_IMAGE: ${GAPLAB_BASE_IMAGE:-debian:12-slim}
  init: true
  cap_drop: [ALL]
  # With no default route, nothing that is sent here has a way out.
  command: [sh, -c, "ip route del default; exec sleep infinity"]

x-private: &private
  driver_opts:
    com.docker.network.bridge.enable_ip_masquerade: "false"
    com.docker.network.bridge.inhibit_ipv4: "true"
    com.docker.network.driver.mtu: "1500"

services:
  generator:
    <<: *engine
    cap_add: [NET_ADMIN, NET_RAW, SYS_NICE]
    networks: [near]
  device:
    <<: *engine
    cap_add: [NET_ADMIN, NET_RAW]
    sysctls: { net.ipv4.ip_forward: 1, net.ipv4.conf.all.rp_filter: 0 }
    networks: [near, far]
  capture:
    <<: *engine
    cap_add: [NET_ADMIN, NET_RAW]
    networks: [far]

  # Bind the NIC on the host first. `gaplab ports --json` shows its IOMMU group.
  nic:
    <<: *engine
    profiles: [nic]
    network_mode: none
    cap_add: [IPC_LOCK, SYS_NICE]
    ulimits: { memlock: -1 }
    devices: [/dev/vfio/vfio, "/dev/vfio/${GAPLAB_VFIO_GROUP:-0}"]
    volumes: [/dev/hugepages:/dev/hugepages]

  lab:
    image: gaplab-lab
    build: { context: ., dockerfile: lab.Dockerfile, args: *base }
    profiles: [lab]
    init: true
    cap_drop: [ALL]
    ports: ["127.0.0.1:${GAPLAB_JUPYTER_PORT:-8888}:8888"]
    volumes: [notebooks:/home/lab]

networks:
  # Docker chooses the subnets, so that two labs can run at once. The router adds the test addresses.
  near: *private
  far: *private

volumes:
  notebooks:
