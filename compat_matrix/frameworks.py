"""Look up what each framework's builds need, and which releases PyPI has."""

from functools import cached_property

from compat_matrix.rows import (
    CaffeBuild,
    CupyBuild,
    Feature,
    JaxBuild,
    OnnxRuntimeBuild,
    Pin,
    TensorFlowBuild,
    TorchBuild,
    Wheel,
)
from compat_matrix.tables import Tables
from compat_matrix.versions import between, major, numbers, series


def _patch(version: str) -> int:
    return (*numbers(version), 0)[2]


class FrameworkTables(Tables):
    @cached_property
    def _features(self) -> dict[str, dict[str, Feature]]:
        features: dict[str, dict[str, Feature]] = {}
        for row in self.rows(Feature):
            features.setdefault(row.feature, {})[row.package] = row
        return features

    def feature(self, package: str, feature: str) -> Feature | None:
        """Return the releases of a package that have a feature. Raises KeyError for a feature that no package has."""
        return self._features[feature].get(package)

    def feature_range(self, package: str, feature: str) -> Feature:
        """Return a row that is known to exist, for a caller that needs its first or last release."""
        return self._features[feature][package]

    def gpu_has_feature(self, feature: str, sm: int) -> bool:
        """Look a feature up by compute capability, which stands for the version in the rows of "gpu"."""
        return self.has_feature("gpu", feature, f"{sm // 10}.{sm % 10}")

    def has_feature(self, package: str, feature: str, version: str) -> bool:
        row = self.feature(package, feature)
        return row is not None and between(version, row.first, row.last)

    def tensorflow_build(self, version: str, os: str = "linux") -> TensorFlowBuild | None:
        wanted = series(version)
        return next((row for row in self.rows(TensorFlowBuild) if (row.os, row.version) == (os, wanted)), None)

    def torch_builds(self, version: str) -> list[TorchBuild]:
        """Return the CUDA variants of that minor release, oldest CUDA first."""
        wanted = numbers(version)[:2]
        rows = [row for row in self.rows(TorchBuild) if numbers(row.version)[:2] == wanted]
        return sorted(rows, key=lambda row: numbers(row.cuda))

    def companion_version(self, torch: str, companion: str) -> str | None:
        """Return the torchvision or torchaudio for a torch: "0.22.1", "0.22" for any patch of it, or ">=2.11"."""
        builds = self.torch_builds(torch)
        if not builds or companion not in ("torchvision", "torchaudio"):
            return None
        listed: str = getattr(builds[0], companion)
        if not listed:
            return None
        patches_ahead = _patch(torch) - _patch(builds[0].version)
        if patches_ahead == 0:
            return listed
        if listed.startswith(">="):
            return listed if patches_ahead > 0 else f">={series(listed)}"
        # Their patch releases go in step with torch's.
        guess = f"{series(listed)}.{_patch(listed) + patches_ahead}"
        if any(wheel.version == guess for wheel in self.wheels(companion)):
            return guess
        return series(listed)

    def companion_fits(self, torch: str, companion: str, version: str) -> bool | None:
        """Return whether a torchvision or torchaudio suits a torch.

        It compares minor releases. An installed package's own pin on torch is the finer test.
        """
        wanted = self.companion_version(torch, companion)
        if wanted is None:
            return None
        if wanted.startswith(">="):
            return numbers(version)[:2] >= numbers(wanted)[:2]
        return series(version) == series(wanted)

    def jax_builds(self, version: str) -> list[JaxBuild]:
        return [row for row in self.rows(JaxBuild) if between(version, row.first, row.last)]

    def onnxruntime_build(self, version: str) -> OnnxRuntimeBuild | None:
        """Return a release's build on PyPI."""
        rows = self.rows(OnnxRuntimeBuild)
        return next((row for row in rows if row.on_pypi and between(version, row.first, row.last)), None)

    def cupy_build(self, version: str) -> CupyBuild | None:
        return next((row for row in self.rows(CupyBuild) if row.major == major(version)), None)

    def caffe_build(self, flavour: str = "bvlc", version: str = "") -> CaffeBuild | None:
        """Return a release of one flavour of Caffe, or without a version its newest."""
        rows = [row for row in self.rows(CaffeBuild) if row.flavour == flavour and version in ("", row.version)]
        return rows[-1] if rows else None

    def caffe_accepts_cudnn(self, cudnn: str, flavour: str = "bvlc", version: str = "") -> bool | None:
        row = self.caffe_build(flavour, version)
        if row is None:
            return None
        if not row.cudnn_max and self.has_feature("cudnn", "drops-legacy-convolutions", cudnn):
            return None
        return between(cudnn, row.cudnn_min, row.cudnn_max)

    def pins(self, framework: str, version: str) -> list[Pin]:
        return [row for row in self.rows(Pin) if row.framework == framework and between(version, row.first, row.last)]

    @cached_property
    def _wheels(self) -> dict[tuple[str, str], list[Wheel]]:
        """The answers of `wheels` so far."""
        return {}

    def wheels(self, project: str, platform: str = "linux-x86_64") -> list[Wheel]:
        """Return the project's releases on PyPI, oldest first."""
        key = project, platform
        if key not in self._wheels:
            candidates = self.rows_that_may_hold(Wheel, f"{project},")
            rows = [row for row in candidates if (row.project, row.platform) == key]
            self._wheels[key] = sorted(rows, key=lambda row: numbers(row.version))
        return self._wheels[key]
