"""Have `install cudnn` follow the toolkit that is in use."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from cudafix.jobs.toolkits import DEFAULT_LINK, release_of
from cudafix.loader.files import is_under
from cudafix.model.request import Request
from cudafix.model.snapshot import Toolkit
from cudafix.model.versions import in_series, major, numbers
from cudafix.planning.activation import as_activated
from cudafix.planning.targets import PlanTarget
from cudafix.projects.specs import Spec, parse_specs
from cudafix.rules.context import CheckContext
from cudafix.rules.stack import installed_cudnn


def toolkit_in_use(context: CheckContext) -> Toolkit | None:
    """Return the toolkit that a build would pick: by CUDA_HOME, by PATH, or else /usr/local/cuda."""
    toolchain = context.snapshot.building.toolchain
    homes = [as_activated(context).snapshot.variables.get("CUDA_HOME", "")]
    homes += [toolchain.nvcc.home if toolchain and toolchain.nvcc else "", DEFAULT_LINK]
    for home in filter(None, homes):
        for toolkit in context.snapshot.toolkits:
            if toolkit.home in (home, context.files.real(home)) and release_of(toolkit):
                return toolkit
    return None


def with_toolkit_in_use(request: Request, context: CheckContext) -> Request:
    """Add the toolkit in use to a request for cuDNN alone, unless no such cuDNN is made for it."""
    is_for_cudnn = any("cudnn" in spec.lower() for spec in request.specs)
    specs = parse_specs(request.specs) if is_for_cudnn else []
    toolkit = toolkit_in_use(context) if specs and all(spec.name == "cudnn" for spec in specs) else None
    if not toolkit:
        return request
    cuda = release_of(toolkit)
    series = [row.cudnn for row in context.matrix.cudnn_releases(cuda)]

    fitting = [each for each in series if all(_may_be(each, spec) for spec in specs)]
    return replace(request, specs=(*request.specs, f"cuda=={cuda}")) if fitting else request


def _may_be(series: str, spec: Spec) -> bool:
    asked = spec.versions.lstrip("=").removesuffix(".*")
    return spec.admits(series) or (asked[:1].isdecimal() and in_series(asked, series))


def without_other_cudnns(target: PlanTarget, specs: Sequence[Spec], context: CheckContext) -> PlanTarget:
    """Leave out the installed cuDNNs that are known to be for another CUDA than the one that is asked for."""
    asked = [spec.versions for spec in specs if spec.name == "cuda" and spec.versions.startswith("==")]
    if not asked or context.snapshot.windows:
        return target
    wanted = numbers(asked[0].lstrip("=").removesuffix(".*"))[0]
    copies = [(copy.path, copy.version) for copy in installed_cudnn(context)]
    copies += [(folder, version) for folder in target.unpacked for version in target.cudnns if _holds(folder, version)]
    fitting = {version for path, version in copies if _cuda_of(context, path) in (0, wanted)}
    others = {version for _, version in copies} - fitting
    return replace(target, cudnns=tuple(version for version in target.cudnns if version not in others))


def _holds(folder: str, version: str) -> bool:
    return f"/cudnn-{'.'.join(version.split('.')[:2])}-" in folder


def _cuda_of(context: CheckContext, path: str) -> int:
    """Return the major CUDA that a copy of cuDNN is for, by its package, its toolkit or its folder; or 0."""
    owner = context.owner(path)
    for toolkit in context.snapshot.toolkits:
        if not owner and toolkit.kind == "standalone" and is_under(path, toolkit.home) and release_of(toolkit):
            return major(release_of(toolkit))
    found = re.search(r"cuda-?(\d\d)\b", f"{owner.name} {owner.version}" if owner else path)
    return int(found[1]) if found else 0
