"""Which GPUs this machine has, asked of the system because importing torch is slow."""

import os
import platform
import subprocess

# CUDA numbers GPUs by speed unless it is told to follow the driver, as nvidia-smi and Ray do.
DRIVER_ORDER = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def nvidia_gpu() -> str | None:
    """The name of the first visible NVIDIA device, in the driver's order."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    if first in ("", "-1"):
        return None
    query = ("--query-gpu=name", "--format=csv,noheader")
    return output_of("nvidia-smi", f"--id={first}", *query) or None


def has_apple_gpu() -> bool:
    return (platform.system(), platform.machine()) == ("Darwin", "arm64")


def output_of(*command: str) -> str:
    """What a system tool prints, or nothing if it is absent or fails."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.strip()
