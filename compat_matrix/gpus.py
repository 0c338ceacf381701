"""Look up GPUs by PCI id and by name."""

import re
from functools import cached_property

from msgspec import Struct

from compat_matrix.rows import Chip, PciDevice
from compat_matrix.tables import Tables

_PCI_ID = re.compile(r"\[?(?:(?:0x)?10de:)?(?:0x)?([0-9a-f]{4})(?:10de)?\]?")
_CAPABILITY = re.compile(r"(?:sm|compute|cc)[ _-]?(\d{1,2})\.?(\d)[af]?|(\d{1,2})\.(\d)")
_NOISE = frozenset({"nvidia", "corporation", "geforce", "gpu", "generation", "with", "design", "graphics"})
_DECORATION = re.compile(r"\b\d+ ?gb\b|\b(nvidia|tesla|quadro|pcie|sxm\d?|oc|max-?q|mig .*)\b")
_PRODUCT_IN_NAME = re.compile(r"\b(?:[rg]tx ?\d{3,4}(?: ?ti)?(?: ?super)?|orin)\b")
_SYNONYMS = {"laptop": "mobile", "notebook": "mobile"}


class GpuModel(Struct, frozen=True, kw_only=True):
    name: str
    sm: int | None
    architecture: str
    pci_id: str = ""
    chip: str = ""
    unverified: tuple[str, ...] = ()
    source: tuple[str, ...] = ()


def _words(name: str) -> frozenset[str]:
    """Split a GPU's name into its significant words.

    "RTX3060Ti" and "GeForce RTX 3060 Ti" are both {rtx, 3060, ti}; "V100-SXM2-16GB" is {v100, sxm, sxm2, 16gb}.
    """
    name = re.sub(r"\b(gtx|rtx|gts|gt(?=\d{3,4}m?\b)|titan|tesla|quadro|geforce)(?=[a-z]?\d)", r"\1 ", name.lower())
    name = re.sub(r"(?<=\d) gb\b", "gb", name)
    name = re.sub(r"(?<=\d)(ti|super)\b", r" \1", name)
    name = re.sub(r"\bsxm(?=\d)", "sxm sxm", name)
    words = re.findall(r"[a-z0-9]+", name)
    return frozenset(_SYNONYMS.get(word, word) for word in words) - _NOISE


class GpuTables(Tables):
    @cached_property
    def _chips(self) -> dict[str, Chip]:
        return {chip.chip: chip for chip in self.rows(Chip)}

    def _model(self, chip_name: str, name: str, device: PciDevice | None = None) -> GpuModel:
        chip = self._chips[chip_name]
        device_sources = device.source if device else ()
        return GpuModel(
            name=name or chip_name,
            sm=chip.sm,
            architecture=chip.architecture,
            pci_id=device.pci_id if device else "",
            chip=chip_name,
            unverified=chip.unverified,
            source=tuple(dict.fromkeys((*device_sources, *chip.source))),
        )

    def _names(self, holding: str = "") -> list[tuple[str, str, PciDevice | None]]:
        """Return each name that holds a text, with its chip and its device."""
        names: list[tuple[str, str, PciDevice | None]] = []
        for chip in self.rows(Chip):
            if chip.board:
                names.append((chip.board, chip.chip, None))
        for device in self.rows_that_may_hold(PciDevice, holding):
            for name in (device.name, *device.aliases.split("|")):
                if name:
                    names.append((name, device.chip, device))
        return [(name, chip, device) for name, chip, device in names if holding in name]

    def gpu_by_pci_id(self, pci_id: str) -> GpuModel | None:
        found = _PCI_ID.fullmatch(pci_id.strip().lower())
        if not found:
            return None
        for device in self.rows_that_may_hold(PciDevice, found[1]):
            if device.pci_id == found[1]:
                return self._model(device.chip, device.name or device.aliases.split("|")[0], device)
        return None

    def architecture_of(self, sm: int) -> str:
        return next((chip.architecture for chip in self.rows(Chip) if chip.sm == sm), "")

    def gpus_named(self, text: str) -> list[GpuModel]:
        """Return the GPUs that a name, a PCI id or a compute capability may mean, the plainest name first."""
        text = re.sub(r"^\d+ ?x +", "", text.strip().lower()).replace("dgx spark", "gb10")
        capability = _CAPABILITY.fullmatch(text)
        if capability:
            sm = int("".join(filter(None, capability.groups())))
            if sm < 10:
                return []
            return [GpuModel(name=f"sm_{sm}", sm=sm, architecture=self.architecture_of(sm))]
        # "1080" and "2080" are PCI ids too, but whoever types them means the product, so names come first.
        return self._by_name(text) or self._by_id(text) or self._by_part_of_name(text)

    def _by_name(self, text: str) -> list[GpuModel]:
        found = self._matching(text)
        bracketed = re.search(r"\[([^]]+)\]", text)  # as lspci prints it
        if not found and bracketed:
            return self._matching(bracketed[1])
        return found

    def _by_id(self, text: str) -> list[GpuModel]:
        """Match a PCI id or a chip's name."""
        model = self.gpu_by_pci_id(text)
        if model:
            return [model]
        if text.upper() in self._chips:
            return [self._model(text.upper(), "")]
        return []

    def _by_part_of_name(self, text: str) -> list[GpuModel]:
        """Match a name without its brand, memory size and form factor, or the product in a board maker's name."""
        plain = _DECORATION.sub(" ", text).strip()
        found = self._matching(plain)
        if not found and re.fullmatch(r"[a-z]\d+", plain):  # the K40 was sold only as the K40c, the K40m and so on
            found = self._matching(f"{plain}c") + self._matching(f"{plain}m")
        if found:
            return found
        products = _PRODUCT_IN_NAME.findall(text)
        return self._matching(products[0]) if len(products) == 1 else []

    def _matching(self, text: str) -> list[GpuModel]:
        """Return the GPUs whose names have all the words of `text`, those with the fewest other words first."""
        wanted = _words(text)
        if not wanted:
            return []
        # Splitting every name into words is slow, and only one that holds the same digits can match.
        digits = max(re.findall(r"\d+", " ".join(wanted)), key=len, default="")
        found = []
        for name, chip, device in self._names(digits):
            words = _words(name)
            if wanted <= words:
                found.append((len(words - wanted), self._model(chip, name, device)))
        # A full name is not made ambiguous by longer ones: "RTX 3060" is not the "RTX 3060 Ti".
        exact = [model for extra_words, model in found if extra_words == 0]
        found.sort(key=lambda pair: pair[0])
        best = exact or [model for _, model in found]
        distinct: dict[tuple[str, int | None], GpuModel] = {}
        for model in best:
            distinct.setdefault((model.name, model.sm), model)
        return list(distinct.values())

    def gpu_names_like(self, text: str) -> list[str]:
        from difflib import get_close_matches

        names = {name.lower().removeprefix("geforce "): name for name, _, _ in self._names()}
        wanted = re.sub(r"^(nvidia )?(geforce )?", "", text.lower())
        return [names[name] for name in get_close_matches(wanted, names, n=3, cutoff=0.7)]
