from collections import UserDict, namedtuple
from dataclasses import dataclass

import torch
from torch.nn.utils.rnn import pack_sequence

from lightning_fastload.runtime.device.transfer import Transfer

Pair = namedtuple("Pair", "first second")


class Tagged(UserDict):
    tag = None


class Named(dict):
    def __init__(self, name, tensor):
        super().__init__(x=tensor)
        self.name = name


@dataclass(frozen=True)
class Frozen:
    items: list


def test_containers_keep_their_type_and_attributes_and_the_original_is_untouched():
    one = torch.ones(2)
    tagged = Tagged(x=one)
    tagged.tag = "kept"
    batch = Pair((tagged, Named("n", one)), Frozen([one, "text"]))
    moved, _ = Transfer(torch.device("meta")).copy(batch)
    (new_tagged, new_named), frozen = moved.first, moved.second
    assert [each.is_meta for each in (new_tagged["x"], new_named["x"], frozen.items[0])] == [True] * 3
    assert (new_tagged.tag, new_named.name, frozen.items[1]) == ("kept", "n", "text")
    assert tagged["x"] is batch.first[1]["x"] is batch.second.items[0] is one


def test_what_cannot_cross_streams_is_left_to_lightning():
    batch = [pack_sequence([torch.ones(3), torch.ones(2)]), torch.eye(2).to_sparse(), object()]
    assert Transfer(torch.device("meta")).copy(batch)[0] is batch
