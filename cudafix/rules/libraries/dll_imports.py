"""An extension that imports a function which a DLL of PyTorch's does not export: WinError 127."""

import ntpath
from collections.abc import Iterator

from cudafix.faults import new_finding
from cudafix.model.findings import Finding
from cudafix.model.snapshot import Package, Workload
from cudafix.model.windows import MissingImports, is_torch_dll
from cudafix.model.wording import count
from cudafix.rules.context import CheckContext
from cudafix.rules.libraries.dll_search import windows_of
from cudafix.rules.packages.misfits import Misfit, its_broken_pin
from cudafix.rules.packages.replacements import staying_framework
from cudafix.rules.packages.subjects import title_of
from cudafix.rules.packages.torch_addons import companion_findings


def import_findings(context: CheckContext) -> Iterator[Finding]:
    """Report each package that cannot load, unless its version already shows it to be another PyTorch's add-on."""
    missing_imports = windows_of(context).missing_imports
    torch = staying_framework(context, "torch") if missing_imports else None
    if not torch:
        return
    reported = {
        finding.detail.package.name
        for finding in companion_findings(context)
        if finding.severity == "error" and isinstance(finding.detail, Misfit)
    }
    for missing in missing_imports:
        package = context.snapshot.wheel(missing.package)
        if package and package.name not in reported:
            yield _finding(torch, package, missing)


def _finding(torch: Workload, package: Package, missing: MissingImports) -> Finding:
    title, dll = f"{package.name} {package.version}", ntpath.basename(missing.dll)
    others = f", and {count(missing.count - 1, 'other function')}," if missing.count > 1 else ""
    evidence = (
        f"{missing.binary} imports {missing.function}{others} from {dll}.",
        f'{missing.dll} has no such export, so loading fails: "The specified procedure could not be found".',
    )
    if is_torch_dll(dll):
        fault, summary = "framework.package-conflict", f"{title} is not built for {title_of(torch)}"
        detail = Misfit(package, "torch")
    else:
        fault, summary = "library.symbol-missing", f"{title} needs another {dll} than {title_of(torch)} brings"
        detail = Misfit(package, "cuda")
    return new_finding(
        fault,
        severity="error",
        subject=package.name,
        summary=summary,
        evidence=evidence,
        advice=f"Install a build of {package.name} for this PyTorch and its CUDA, or the PyTorch that it is built for.",
        workloads=(package.name,),
        explains=its_broken_pin(package),
        detail=detail,
    )
