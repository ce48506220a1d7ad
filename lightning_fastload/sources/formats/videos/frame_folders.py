"""Videos that were extracted into a folder of numbered pictures each."""

import re
from collections import Counter

import numpy as np

from lightning_fastload.sources.listing import Listing
from lightning_fastload.sources.strings import StringTable
from lightning_fastload.sources.videos import FRAME_SUFFIXES

_NUMBERED = re.compile(r"[0-9][^/]*\.\w+$")


def as_frame_folders(listing: Listing) -> Listing | None:
    """For a listing that found no video: one whose files are the folders of frames. None unless most are numbered.

    An empty folder beside those is one too, and a bad sample.
    """
    firsts = {
        folder: kinds[suffix][1]
        for folder, kinds in (listing.others or {}).items()
        for suffix in FRAME_SUFFIXES
        if suffix in kinds
    }
    # Object storage lists no deeper folder that lacks a video.
    everything = {*listing.folders, *firsts}
    parents = {folder.rpartition("/")[0] for folder in everything}
    filled = [folder for folder in firsts if folder not in parents]
    if 2 * sum(bool(_NUMBERED.search(firsts[folder])) for folder in filled) <= len(filled):
        return None
    depths = {folder.count("/") for folder in filled}
    leaves = {folder for folder in everything - parents if folder.count("/") in depths}
    folders = sorted((everything | parents) - leaves, key=lambda folder: folder.split("/"))
    videos = sorted(leaves, key=lambda video: (video.split("/")[:-1], video))
    counts, names = Counter(video.rpartition("/")[0] for video in videos), StringTable.of(videos)
    others = {folder: kinds for folder, kinds in (listing.others or {}).items() if folder not in leaves}
    return Listing(listing.root, names, names.hashes(), folders, np.array([counts[f] for f in folders]), None, others)
