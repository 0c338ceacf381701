"""What a project's files ask for: specs for the solver, and options for the installer."""

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import Requirement

from compat_matrix import load
from compat_matrix.rows import Extension
from cudafix.frameworks.names import COMPANIONS, FRAMEWORKS, PACKAGED
from cudafix.model.errors import UsageError
from cudafix.model.requirements import PipOptions
from cudafix.model.versions import cuda_of_label, major, release
from cudafix.projects.contents import BaseImage, CondaEnvironment, Contents, Kind, Line, Origin, Source
from cudafix.projects.specs import BUILT_ON, PARTS, Spec, spec_of
from cudafix.projects.torch_index import WITHOUT_CUDA, torch_folder, variant_of_index
from cudafix.projects.wheel_names import specs_of_label

_LIBRARIES = "cublas|cuda-(cupti|nvrtc|runtime)|cudnn|cufft|cufile|curand|cusolver|cusparse(lt)?|nccl|nvjitlink|nvshmem"
_COMPILER = "cuda-(nvcc|crt|cccl)|nvvm"
# What `pip freeze` lists beside each framework, and the chosen build pins for itself.
_BROUGHT_BY = {
    "torch": rf"nvidia-({_LIBRARIES}|nvtx)(-cu\d+)?|triton|cuda-(bindings|toolkit)",
    "jax": rf"nvidia-({_LIBRARIES}|{_COMPILER})(-cu\d+)?|jax-cuda\d+-.*",
    "tensorflow": rf"nvidia-({_LIBRARIES}|{_COMPILER})(-cu\d+)?",
}
_FOR_THE_GPU = {"jax": "jax[cuda12]", "onnxruntime": "onnxruntime-gpu", "tensorflow-cpu": "tensorflow[and-cuda]"}
_GPU_PACKAGES = {*PARTS, *(row.name for row in load().rows(Extension) if "passed-on" not in row.traits)} - {"python"}


class Project(Struct, frozen=True, kw_only=True):
    specs: tuple[Spec, ...]  # with those of the command line
    kind: Kind = "requirements"
    origins: tuple[Origin, ...] = ()  # the line of each spec that a file gave
    notes: tuple[str, ...] = ()  # on the lines that the plan leaves out
    options: PipOptions = PipOptions()
    places: dict[str, str] = {}  # the line on which each option first stands
    requirements: tuple[Line, ...] = ()
    constraints: tuple[Line, ...] = ()
    sources: tuple[Source, ...] = ()  # the packages from paths and addresses, which are not among the specs
    without_cuda: tuple[Line, ...] = ()  # builds for the CPU or another maker's GPU, which a marker may rule out
    conda: CondaEnvironment | None = None  # None unless a file asks for a conda environment
    images: tuple[BaseImage, ...] = ()
    unjudged: tuple[str, ...] = ()  # sentences on what a Dockerfile installs that cannot be read
    unsettled: dict[str, str] = {}  # the packages that one of those may replace, with its sentence

    @property
    def is_locked(self) -> bool:
        """Whether `requirements` is the whole set, to be installed as it is."""
        return self.kind == "lock" or self.options.require_hashes


def project_of(contents: Contents, paths: Sequence[str], asked: Sequence[Spec] = ()) -> Project:
    """Combine what the files hold with the specs in `asked`, for which their constraints hold too.

    `paths` are the files' absolute paths.
    """
    options = contents.options.result()
    notes = [*contents.notes, *contents.options.notes, *(f"Not judged: {text}" for text in contents.unjudged)]
    if options.require_hashes:
        _require_complete_lock(contents)
    from_sources = {source.name for source in contents.sources if not source.marker}
    lines = [line for line in contents.requirements if line.name not in from_sources]
    if options.require_hashes:
        lines = [line._replace(is_locked=True) for line in lines]
    origins = _origins(contents, lines, asked, notes)
    names = _names_with_implied([*asked, *(origin.spec for origin in origins)])
    origins += _bounds(contents, names) + _of_images(contents, names)
    if "torch" in names:
        options, build = _for_torch(options, contents, notes)
        specs = (*asked, *(origin.spec for origin in origins))
        if build and not any(spec.cuda[-1:].isdigit() for spec in specs if spec.name == "torch"):
            origins.append(build)
    without_cuda = tuple(filter(_is_without_cuda, lines))
    if paths and not without_cuda and not names_a_gpu_part([*names, *(origin.spec.name for origin in origins)]):
        _explain_no_gpu_part(contents, lines, notes)
    return Project(
        specs=tuple(dict.fromkeys([*asked, *(origin.spec for origin in origins)])),
        kind=contents.kind,
        origins=tuple(origins),
        notes=tuple(dict.fromkeys(notes)),
        options=_with_file_lines(options, contents, paths),
        places=contents.options.places,
        requirements=tuple(lines),
        constraints=tuple(contents.constraints),
        sources=tuple({(source.address, source.marker): source for source in contents.sources}.values()),
        without_cuda=without_cuda,
        conda=contents.conda,
        images=tuple(contents.images),
        unjudged=tuple(contents.unjudged),
        unsettled=contents.unsettled,
    )


def names_a_gpu_part(names: Iterable[str]) -> bool:
    return not _GPU_PACKAGES.isdisjoint(names)


def _explain_no_gpu_part(contents: Contents, lines: Sequence[Line], notes: list[str]) -> None:
    if contents.obstacle:
        raise contents.obstacle
    locked = {line.name for line in lines if line.is_locked}
    for line in lines:
        if line.name in _FOR_THE_GPU and _is_locked_for_cpu(line, locked):
            hint = f"Ask for {_FOR_THE_GPU[line.name]} in its place, and lock again."
            raise UsageError(f"{line.where} locks {line.name} without CUDA.", hint)
    if contents.unjudged:
        raise UsageError(contents.unjudged[0], "No other line names a GPU package. Give -r the file that does.")
    notes.append(f"No file names a GPU framework. Name one beside them: {', '.join(FRAMEWORKS)} or cuda.")


def _origins(contents: Contents, lines: Sequence[Line], asked: Sequence[Spec], notes: list[str]) -> list[Origin]:
    """Return the specs that the solver gets for the lines, and for what is not pip's."""
    locked = {line.name for line in lines if line.is_locked}
    lines = [line for line in lines if not _is_without_cuda(line) and not _is_locked_for_cpu(line, locked)]
    names = _names_with_implied([*asked, *(origin.spec for origin in contents.specs), *map(_bare_spec, lines)])
    brought = _brought_by_the_builds(lines, names)
    if brought and contents.kind != "lock" and "--require-hashes" not in contents.options.places:
        notes.append(f"The chosen build picks its own {', '.join(sorted(brought))}.")
    origins = [*contents.specs, *(_origin(line, names) for line in lines if line.name not in brought)]
    for line in lines:
        if line.is_locked and line.name in brought:
            origins += [Origin(spec, line.where) for spec in _shown_by_locked_library(line, names)]
    return origins


def _is_locked_for_cpu(line: Line, locked: set[str]) -> bool:
    """Whether a lock holds a framework without what it needs for a GPU, as another package's dependency may be."""
    if not line.is_locked or "+cu" in line.pinned_version:
        return False
    if line.name in ("jax", "jaxlib"):
        has_plugin = any(name.startswith("jax-cuda") for name in locked)
        return line.name == "jaxlib" if has_plugin else not any(name.startswith("nvidia-") for name in locked)
    return line.name in ("onnxruntime", "tensorflow-cpu")


def _shown_by_locked_library(line: Line, names: set[str]) -> list[Spec]:
    """Return the CUDA or the cuDNN that a lock has chosen for a framework that takes several."""
    plugin = re.fullmatch(r"jax-cuda(\d+)-plugin", line.name)
    if plugin:
        return [Spec("jax", cuda=f"{plugin[1]}.x", marker=line.marker)]
    if line.name.startswith("nvidia-cudnn-cu") and "torch" not in names:
        return [Spec("cudnn", f"=={release(line.pinned_version)}.*", marker=line.marker)]
    return []


def _of_images(contents: Contents, names: set[str]) -> list[Origin]:
    """Return a base image's CUDA where that is the one which runs, and not one from wheels."""
    brings_its_own = any(
        line.name.startswith(("nvidia-", "jax-cuda")) or any("cu" in extra for extra in line.requirement.extras)
        for line in contents.requirements
    )
    origins = []
    for image in contents.images:
        if not names_a_gpu_part(names) and not contents.unjudged:
            origins.append(Origin(Spec("cuda", f"=={image.cuda}.*"), image.where))
        elif image.has_libraries and not brings_its_own and "torch" not in names and names & set(PACKAGED):
            origins.append(Origin(Spec("cuda", f"=={major(image.cuda)}.*"), image.where))
    return origins


def _bare_spec(line: Line) -> Spec:
    """Return a spec with only the name that cudafix knows the package by."""
    return spec_of(Requirement(line.name), series_means_newest=False)


def _is_without_cuda(line: Line) -> bool:
    if _bare_spec(line).name not in PARTS:
        return False
    labels = [clause.version.partition("+")[2] for clause in line.requirement.specifier]
    return any(label.startswith(WITHOUT_CUDA) for label in (*labels, variant_of_index(line.index_url)))


def _origin(line: Line, names: set[str]) -> Origin:
    if line.name == "cuda-toolkit" and line.requirement.extras and names & set(PACKAGED):  # wheels, for pip
        extras = tuple(sorted(line.requirement.extras))
        return Origin(Spec(line.name, str(line.requirement.specifier), marker=line.marker, extras=extras), line.where)
    spec = spec_of(line.requirement, series_means_newest=False)
    if spec.name in ("torch", *COMPANIONS) and not spec.cuda:
        spec = replace(spec, cuda=cuda_of_label(variant_of_index(line.index_url)))
    return Origin(spec, line.where)


def _brought_by_the_builds(lines: Sequence[Line], names: set[str]) -> set[str]:
    """Return the packages among the lines that a framework of the request depends on."""
    patterns = [pattern for framework, pattern in _BROUGHT_BY.items() if framework in names]
    brought = set()
    for line in lines:
        asks_for_nvcc = bool(line.requirement.extras & {"nvcc", "all"})
        if not asks_for_nvcc and any(re.fullmatch(pattern, line.name) for pattern in patterns):
            brought.add(line.name)
    return brought


def _with_file_lines(options: PipOptions, contents: Contents, paths: Sequence[str]) -> PipOptions:
    """Add what the installer needs of the files themselves: constraints, hashes, and where the passwords are."""
    return replace(
        options,
        constraints=tuple(dict.fromkeys(line.text for line in contents.constraints)),
        locked=tuple(line.text for line in contents.requirements) if options.require_hashes else (),
        no_deps=contents.kind == "lock" and len(paths) == 1,
        credentials_in=tuple(paths) if contents.options.full_addresses else (),
    )


def _names_with_implied(specs: Sequence[Spec]) -> set[str]:
    names = {spec.name for spec in specs}
    names |= {BUILT_ON[name] for name in names & BUILT_ON.keys()}
    if names & set(COMPANIONS):
        names.add("torch")
    if names & (set(PACKAGED) - {"torch"}):  # the others cannot be installed without it
        names.add("numpy")
    return names


def _bounds(contents: Contents, names: set[str]) -> list[Origin]:
    """Return the constraints and labels that count in the solver's choice. The installer gets all constraints."""
    origins = []
    for line in contents.requirements:
        label = line.pinned_version.partition("+")[2]
        origins += [Origin(spec, line.where) for spec in specs_of_label(label, line.marker)]
    for line in contents.constraints:
        if _bare_spec(line).name in names and not _is_without_cuda(line):
            origins.append(_origin(line, names))
    return origins


def _for_torch(options: PipOptions, contents: Contents, notes: list[str]) -> tuple[PipOptions, Origin | None]:
    """Return the options for a plan that has torch, and the build that PyTorch's index among them selects."""
    build, mixed = contents.index_build, []
    given = [("--index-url", options.index_url)]
    given += [("--extra-index-url", address) for address in options.extra_index_urls]
    given += [("--find-links", address) for address in options.find_links]
    tied = {line.index_url for line in contents.requirements}
    for name, address in given:
        folder = torch_folder(address)
        if folder is None or address in tied:
            continue
        where = contents.options.places_of_addresses[address]
        if folder.startswith(WITHOUT_CUDA):
            hint = "Remove that line, and the plan takes a build for CUDA."
            raise UsageError(f"{where} takes PyTorch from its index of builds without CUDA.", hint)
        if cuda_of_label(folder):
            build = Origin(Spec("torch", cuda=cuda_of_label(folder)), where)
        # From a list of all builds pip takes the label that sorts last, which is ROCm's.
        if folder in ("", "torch", "torch_stable.html") and name != "--index-url" and not options.require_hashes:
            mixed.append(address)
            notes.append(f"{where} names PyTorch's list of all builds; the plan uses the chosen build's own index.")
    options = replace(
        options,
        extra_index_urls=tuple(address for address in options.extra_index_urls if address not in mixed),
        find_links=tuple(address for address in options.find_links if address not in mixed),
    )
    return options, build


def _require_complete_lock(contents: Contents) -> None:
    """Refuse what pip would when it checks hashes. A line with a marker may not apply, so the installer judges it."""
    since = contents.options.places["--require-hashes"]
    because = f"Hashes are required (see {since[0].lower()}{since[1:]})"
    remake = "pip-compile --generate-hashes and uv pip compile --generate-hashes write such a file."
    hashed = {line.name for line in (*contents.requirements, *contents.constraints) if line.hashes}
    pinned = {line.name for line in (*contents.requirements, *contents.constraints) if line.pinned_version}
    for line in contents.requirements:
        if line.requirement.marker:
            continue
        if line.name not in hashed:
            raise UsageError(f"{line.where} has no hash for {line.name}. {because}.", remake)
        if line.name not in pinned:
            raise UsageError(f"{line.where} does not pin {line.name} with ==. {because}.", remake)
