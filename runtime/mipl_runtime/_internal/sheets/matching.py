"""Which bag a name means, whatever folder or extension it carries."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

from mipl_runtime._internal.bags import clean, fold

_FORMATS = (
    "h5|hdf5|pt|pth|npy|npz|csv|tsv|parquet|zarr|gz|nii|dcm|"
    "svs|ndpi|mrxs|scn|czi|bif|vsi|vms|vmu|svslide|isyntax|i2syntax|kfb|sdpc|qptiff|btf|tf2|tf8|ome|tiff?|"
    "wav|flac|mp3|png|jpe?g|jfif|jp2|bmp|gif|webp|ppm|pgm"
)
_EXTENSION = re.compile(rf"\.({_FORMATS})$", re.IGNORECASE)
_AFTER_BARCODE = re.compile(r"\.[0-9A-Za-z-]{4,}$")  # as in TCGA's barcode.UUID
_UUID = re.compile(r"\.[0-9A-Fa-f]{4,}(-[0-9A-Fa-f]{4,})+$")


class Matcher:
    def __init__(self, ids: Sequence[str], spell: Callable[[str], str] = clean) -> None:
        self.ids = ids
        self._whole: dict[str, list[str]] = defaultdict(list)
        for name in dict.fromkeys(ids):
            self._whole[spell(name)].append(name)
        self._shortened: dict[str, list[str]] = defaultdict(list)
        self._barcodes: dict[str, list[str]] = defaultdict(list)
        for whole, names in self._whole.items():
            for spelling in {tail for form in _forms(whole) for tail in _tails(form)} - {whole}:
                self._shortened[spelling] += names
            bare = _tails(_forms(whole)[-1])[-1]
            if (barcode := _AFTER_BARCODE.sub("", bare)) != bare:
                self._barcodes[barcode] += names

    @cached_property
    def _folded(self) -> "Matcher":
        return Matcher(self.ids, fold)

    def meanings(self, text: str) -> list[str]:
        """The ids that `text` could mean. Letter case counts only where it tells ids apart."""
        return self._closest(text) or self._folded._closest(fold(text))

    def _closest(self, text: str) -> list[str]:
        """By the first way of writing `text` that means any id."""
        if found := self._whole.get(text):
            return found
        forms = _forms(text.replace("\\", "/").removeprefix("./").rstrip("/"))
        for form in forms:
            if found := self._whole.get(form) or self._shortened.get(form):
                return found
        # With fewer of its folders. The folders that a bag's id has must agree.
        for tail in (tail for form in forms for tail in _tails(form)[1:]):
            found = self._whole.get(tail) or self._shortened.get(tail, [])
            if found := [name for name in found if name.count("/") == tail.count("/")]:
                return found
        bare = _tails(forms[-1])[-1]
        return (
            self._whole.get(_UUID.sub("", bare), []) if _UUID.search(bare) else self._barcodes.get(bare, [])
        )


def _forms(name: str) -> list[str]:
    """As it is, and then without each of its extensions in turn."""
    forms = [name]
    while (shorter := _EXTENSION.sub("", forms[-1])) != forms[-1]:
        forms.append(shorter)
    return forms


def _tails(path: str) -> list[str]:
    """As it is, and then without each of its folders in turn."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
