"""CRC-gap's planning and ixgbe descriptors on one core, with a ring in plain memory that never fills."""

from .harness import native, print_table


def main() -> None:
    print_table(["Pattern", "Load, Mpps", "Million frames and fillers a second"], native("fillers"))
