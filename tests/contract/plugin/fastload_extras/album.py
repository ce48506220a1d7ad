import json

from lightning_fastload.extend import Files, Part, SourceFormat


class AlbumFormat(SourceFormat):
    """NAME.album maps each split to its samples' name, label, start and size in NAME.album.data."""

    def recognises(self, source):
        return source.is_file and source.path.endswith(".album")

    def read(self, source):
        parts = {}
        for split, samples in json.loads(source.storage.read(source.path, 0, source.status.size)).items():
            names, labels = ([each[key] for each in samples] for key in ("name", "label"))
            parts[split] = Part.of(AlbumFiles(source.storage, source.path, samples), names, labels)
        return parts


class AlbumFiles(Files):
    def __init__(self, storage, album, samples):
        self.storage, self.album, self.samples = storage, album, samples

    def __len__(self):
        return len(self.samples)

    def path(self, index):
        return f"{self.album}/{self.samples[index]['name']}"

    def read(self, index):
        return self.storage.read(f"{self.album}.data", self.samples[index]["start"], self.samples[index]["size"])
