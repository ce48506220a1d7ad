"""How fast a GPU's PCIe link can carry bytes."""

from pathlib import Path
from typing import Any

import torch


def bus_gb_per_s(device: torch.device) -> float | None:
    """None for a device that is no GPU, and where torch or the system does not tell."""
    gpu: Any = torch.cuda.get_device_properties(device) if device.type == "cuda" else None
    if not hasattr(gpu, "pci_bus_id"):
        return None
    address = f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0"
    return slowest_link_gb_per_s(Path("/sys/bus/pci/devices", address))


def slowest_link_gb_per_s(folder: Path) -> float | None:
    """Of the links between a device and the CPU. In sysfs, a device's folder lies within its bridge's."""
    folder, rates = folder.resolve(), []
    for each in (folder, *folder.parents):
        try:
            # Not the current speed, which an idle GPU lowers to save power.
            transfers = float((each / "max_link_speed").read_text().partition(" ")[0])
            lanes = int((each / "current_link_width").read_text())
        except (OSError, ValueError):
            continue
        payload_share = 8 / 10 if transfers <= 5 else 128 / 130
        rates.append(transfers * lanes * payload_share / 8)
    return min(filter(None, rates), default=None)
