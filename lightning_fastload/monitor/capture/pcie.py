"""How fast a GPU's PCIe link can carry bytes."""

from pathlib import Path

import torch

from lightning_fastload.runtime.device import placement


def bus_gb_per_s(device: torch.device) -> float | None:
    """None for a device that is no GPU, and where torch or the system does not tell."""
    address = placement.pci_address(device.index) if device.type == "cuda" else None
    return slowest_link_gb_per_s(Path("/sys/bus/pci/devices", address)) if address else None


def slowest_link_gb_per_s(folder: Path) -> float | None:
    """Of the links between a device and the CPU. In sysfs, a device's folder lies within its bridge's."""
    folder, rates = folder.resolve(), []
    for each in (folder, *folder.parents):
        try:
            # Not the current speed, which an idle GPU lowers to save power.
            gigatransfers_per_s = float((each / "max_link_speed").read_text().partition(" ")[0])
            lanes = int((each / "current_link_width").read_text())
        except (OSError, ValueError):
            continue
        # The line code: 8b/10b up to PCIe 2.0, and 128b/130b from then on.
        payload_share = 8 / 10 if gigatransfers_per_s <= 5 else 128 / 130
        rates.append(gigatransfers_per_s * lanes * payload_share / 8)
    return min((rate for rate in rates if rate > 0), default=None)
