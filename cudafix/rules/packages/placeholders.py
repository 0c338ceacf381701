"""framework.package-conflict, where an empty wheel from PyPI meets a requirement in place of the real build."""

from collections.abc import Iterator

from cudafix.faults import new_finding
from cudafix.model.findings import Finding
from cudafix.model.requirements import name_of
from cudafix.model.wording import listing
from cudafix.rules.context import CheckContext
from cudafix.rules.packages.conflicts import ID
from cudafix.rules.packages.misfits import Misfit
from cudafix.rules.packages.replacements import staying_framework


def placeholder_findings(context: CheckContext) -> Iterator[Finding]:
    torch, packages = staying_framework(context, "torch"), context.snapshot.packages
    if not torch or not torch.cuda.value:
        return
    for package in packages:
        if not context.matrix.has_feature(package.name, "placeholder-on-pypi", package.version):
            continue
        users = [other.name for other in packages if package.name in map(name_of, other.requires)]
        if users:
            yield new_finding(
                ID,
                severity="warning",
                subject=package.name,
                summary=f"{package.name} {package.version} is an empty placeholder",
                evidence=(f"It is required by {listing(users)}, whose GPU operators are missing without it.",),
                advice=f"Install the {package.name} for this PyTorch from PyTorch's index.",
                workloads=(torch.name,),
                detail=Misfit(package, "torch"),
            )
