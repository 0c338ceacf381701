"""Write the command that compiles an extension against the installed PyTorch."""

from cudafix.actions.plan import Step
from cudafix.frameworks.names import extensions_with
from cudafix.model.findings import Finding
from cudafix.model.snapshot import Package
from cudafix.model.versions import series
from cudafix.planning.targets import target_for
from cudafix.remedies.steps import by_hand
from cudafix.rules.context import CheckContext
from cudafix.rules.packages.subjects import capabilities, framework
from cudafix.solver.releases import is_newer
from cudafix.solver.target import Environment

# Without these, their setup.py downloads a wheel by PyTorch's version, which may be the very one that fails.
_FORCE_BUILD = {
    "flash-attn": "FLASH_ATTENTION_FORCE_BUILD",
    "mamba-ssm": "MAMBA_FORCE_BUILD",
    "causal-conv1d": "CAUSAL_CONV1D_FORCE_BUILD",
}


def is_built_from_source(package: Package) -> bool:
    return package.name in extensions_with("source-only")


def rebuild_step(context: CheckContext, finding: Finding, package: Package, environment: Environment) -> Step:
    """Return the manual step that builds a package again, and leaves every other as it is."""
    name, version = package.name, _version_to_build(context, package)
    if environment.kind == "uv":
        command = ["uv", "pip", "install", "--python", environment.interpreter, "--reinstall", "--no-cache"]
    else:  # its cache may hold the wheel that was built for the other PyTorch
        command = [environment.interpreter, "-m", "pip", "install", "--force-reinstall", "--no-cache-dir"]
    command += ["--no-deps", "--no-build-isolation", "--no-binary", name, f"{name}=={version}"]
    variables = {_FORCE_BUILD[name]: "TRUE"} if name in _FORCE_BUILD else {}
    if capabilities(context):
        variables["TORCH_CUDA_ARCH_LIST"] = ";".join(f"{sm // 10}.{sm % 10}" for sm in capabilities(context))
    settings = [f"{variable}={value}" for variable, value in variables.items()]

    reason = f"{finding.summary}, and PyPI has only its source. The build needs a C++ compiler, ninja and nvcc"
    torch = framework(context, "torch")
    if torch and torch.cuda.value:
        reason += f", which `cudafix install cuda=={series(torch.cuda.value)}` supplies"
    reason += ". If it runs out of memory, set MAX_JOBS lower."
    if settings and context.snapshot.windows:
        reason += f" First set {' and '.join(settings)}."
    elif settings:
        command = ["env", *settings, *command]
    return by_hand(finding, f"Build {name} {version} for this PyTorch and GPU", reason, tuple(command))


def _version_to_build(context: CheckContext, package: Package) -> str:
    """Keep the installed release, unless it is older than PyTorch, whose headers it may then not compile against."""
    version, platform = package.version.partition("+")[0], target_for(context).platform
    torch = framework(context, "torch")
    matrix = context.matrix
    torches = matrix.package_releases("torch", platform)
    dates = [row.date for row in torches if torch and series(row.version) == series(torch.version)]
    present = matrix.package_release(package.name, version, platform)
    if not present or not dates or present.date >= min(dates):
        return version
    later = [row for row in matrix.package_releases(package.name, platform) if is_newer(row.version, version)]
    since_torch = [row for row in later if row.date >= min(dates)]
    if since_torch:
        return since_torch[0].version
    return later[-1].version if later else version
