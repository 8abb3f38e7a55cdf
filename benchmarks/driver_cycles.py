"""The ixgbe driver's cost to forward a frame, copy included, on rings in plain memory."""

from .harness import native, print_table


def main() -> None:
    print_table(["Frame size", "Batch", "ns", "Core cycles"], native("forward"))
