"""Plan one edit of Caffe's configuration that answers every finding about it, and then the rebuild."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from cudafix.actions.plan import Step
from cudafix.model.findings import Finding
from cudafix.model.toolchain import Caffe, Nvcc
from cudafix.model.versions import numbers
from cudafix.planning.caffe import targets_for
from cudafix.planning.caffe_building import each_after_the_last
from cudafix.planning.caffe_config import Options, Tree
from cudafix.planning.plans import plan_stack
from cudafix.planning.targets import target_for
from cudafix.planning.toolkits import host_compiler, toolkit_home
from cudafix.projects.specs import Spec
from cudafix.remedies.caffe.windows import WindowsTree
from cudafix.remedies.steps import by_hand, fixing
from cudafix.remedies.toolchain.nvcc import compiler_for, usable_nvccs
from cudafix.rules.caffe.build import CaffeFault, Change, accepts_cudnn
from cudafix.rules.caffe.compiling import Unbuilt
from cudafix.rules.context import CheckContext
from cudafix.rules.engine import diagnose
from cudafix.rules.packages.subjects import capabilities
from cudafix.rules.toolchain.nvcc import accepts, targets_every_gpu


def for_caffe(context: CheckContext, finding: Finding, fault: CaffeFault | Unbuilt) -> Iterator[Step | str]:
    """Reconfigure and rebuild. Each finding gets the same steps, since two edits of one file could not both apply."""
    tree = _tree_of(context)
    if not tree:
        return
    changes, summaries = set(), []
    for other in diagnose(context).findings:
        if isinstance(other.detail, (CaffeFault, Unbuilt)) and other.severity != "info":
            summaries.append(f"{other.summary}.")
            if isinstance(other.detail, CaffeFault):
                changes.add(other.detail.change)
    reason = " ".join(dict.fromkeys(summaries))
    if "cpu" in changes:
        yield from _for_the_cpu(context, finding, tree, reason)
    elif not changes and tree.caffe.config and tree.caffe.config.cpu_only is not False:
        yield from _rebuilding(context, finding, tree, Options(), reason)
    else:
        yield from _for_the_gpu(context, finding, tree, changes, reason)


def _tree_of(context: CheckContext) -> Tree | WindowsTree | None:
    if context.snapshot.windows:
        return WindowsTree.of(context)
    return Tree.of(context.snapshot)


def _rebuilding(
    context: CheckContext,
    finding: Finding,
    tree: Tree | WindowsTree,
    options: Options,
    reason: str,
    cuda: str = "",
    tools: Sequence[Step] = (),
) -> list[Step]:
    """Return the steps that get the tools, configure the tree and build it, with that CUDA release or with none.

    The build is left to the user where the tree's build files could not be judged.
    """
    inputs = tree.caffe.inputs
    if isinstance(tree, Tree) and inputs and inputs.prerequisites:
        from cudafix.remedies.caffe.compiling import Mending

        mending = Mending(context, finding, tree, inputs, cuda)
        mend, build = mending.steps(options, reason), mending.build()
    else:
        mend, build = tree.configure(options, reason), tree.rebuild()
    # The edits need not wait for what the user has to get.
    first_manual = next((place for place, step in enumerate(tools) if step.manual), len(tools))
    steps = each_after_the_last([*tools[:first_manual], *mend, *tools[first_manual:], build])
    return [fixing(finding, step) for step in steps]


def _for_the_gpu(
    context: CheckContext, finding: Finding, tree: Tree | WindowsTree, changes: set[Change], reason: str
) -> Iterator[Step | str]:
    """Configure a GPU build, with another toolkit or host compiler if it needs one, and rebuild."""
    caffe = tree.caffe
    toolchain = caffe.config.toolchain if caffe.config else None
    present = toolchain.nvcc if toolchain else None
    is_unfit = "gpu" in changes and not (present and targets_every_gpu(context, present))
    nvcc = present
    if "toolkit" in changes or is_unfit or not caffe.config:
        nvcc = _best_toolkit(context)
        if not nvcc:
            yield from _without_a_toolkit(context, finding, tree, reason)
            return
    options = _gpu_options(context, caffe, changes, nvcc, is_other_toolkit=nvcc is not present)
    tools: list[Step] = []
    if nvcc and toolchain and toolchain.compiler and not accepts(nvcc, toolchain.compiler):
        path, tools = compiler_for(context, finding, nvcc)
        options = replace(options, compiler=path)
    yield from _rebuilding(context, finding, tree, options, reason, nvcc.version if nvcc else "", tools)


def _best_toolkit(context: CheckContext) -> Nvcc | None:
    """Choose among the installed toolkits that fit the GPUs."""
    if context.snapshot.windows:  # those forks were last kept up for CUDA 8, so the oldest is the likeliest to build
        fitting = [
            nvcc for nvcc in context.snapshot.building.nvccs if nvcc.version and targets_every_gpu(context, nvcc)
        ]
        return min(fitting, key=lambda nvcc: numbers(nvcc.version), default=None)
    usable = usable_nvccs(context)
    unpatched = [nvcc for nvcc in usable if context.matrix.has_feature("cuda", "builds-caffe", nvcc.version)]
    return next(iter(unpatched or usable), None)


def _without_a_toolkit(
    context: CheckContext, finding: Finding, tree: Tree | WindowsTree, reason: str
) -> Iterator[Step | str]:
    """Let the solver choose a toolkit, and all that goes with it."""
    if context.snapshot.windows:  # where its plan starts from a fresh clone
        title = "Run `cudafix plan caffe`, which chooses a toolkit for this GPU"
        yield by_hand(finding, title, f"{reason} No toolkit here would do.")
        return
    target = replace(target_for(context), may_change_driver=False)
    matrix = context.matrix
    plan = plan_stack([Spec("caffe" if tree.caffe.flavour == "bvlc" else "nvcaffe")], target, matrix)
    cuda = plan.stack.get("cuda")
    if plan.conflicts:
        yield from plan.conflicts
        return
    if not cuda:
        yield from _for_the_cpu(context, finding, tree, reason)
        yield from plan.note_texts  # which say that no GPU is in sight
        return
    toolkit = plan_stack([Spec("cuda", f"=={cuda}.*")], target, matrix)
    prefixes = (getattr(step.action, "prefix", "") for step in toolkit.steps)
    options = Options(
        cpu_only=False,
        use_cudnn=False,
        toolkit=next(filter(None, prefixes), "") or toolkit_home(cuda, target, matrix),
        sms=tuple(targets_for(cuda, target.sms, matrix)),
        compiler=host_compiler(cuda, target, matrix) or "",
    )
    if not toolkit.conflicts:
        tools = [
            replace(step, reason=step.reason.replace("You asked for it.", "Caffe needs it.")) for step in toolkit.steps
        ]
        yield from _rebuilding(context, finding, tree, options, reason, cuda, tools)
    yield from toolkit.conflicts


def _gpu_options(
    context: CheckContext, caffe: Caffe, changes: set[Change], nvcc: Nvcc | None, *, is_other_toolkit: bool
) -> Options:
    """Return the settings to change. A build that is new to the GPU or to its toolkit gets them afresh."""
    is_fresh = is_other_toolkit or "gpu" in changes
    options = Options()
    if "gpu" in changes and (not caffe.config or caffe.config.cpu_only):
        options = replace(options, cpu_only=False)
    if "cudnn" in changes or (is_fresh and _cudnn_must_go(context, caffe, is_other_toolkit)):
        options = replace(options, use_cudnn=False)
    if nvcc and is_other_toolkit:
        options = replace(options, toolkit=nvcc.home)
    if is_fresh or "architectures" in changes:
        options = replace(options, sms=_targets(context, caffe, nvcc))
    return options


def _for_the_cpu(
    context: CheckContext, finding: Finding, tree: Tree | WindowsTree, reason: str
) -> Iterator[Step | str]:
    """Configure a CPU_ONLY build and rebuild, if this Caffe has such a mode."""
    caffe = tree.caffe
    row = context.matrix.caffe_build(caffe.flavour, caffe.version)
    if row and not row.has_cpu_mode:
        yield by_hand(
            finding,
            "Use BVLC's Caffe with CPU_ONLY, or a machine with a GPU",
            f"NVCaffe {row.version} has no CPU_ONLY.",
        )
        return
    # The Makefile links cuDNN whenever USE_CUDNN is on, even beside CPU_ONLY. The Windows forks refuse the pair.
    may_use_cudnn = context.snapshot.windows or (caffe.config and caffe.config.use_cudnn)
    options = Options(cpu_only=True, use_cudnn=False if may_use_cudnn else None)
    steps = _rebuilding(context, finding, tree, options, reason)
    yield from steps
    reason = "Use solver_mode: CPU in the solver file, caffe.set_mode_cpu() in Python, and no --gpu."
    yield by_hand(finding, "Run Caffe in CPU mode", reason) if steps[-1].manual else reason


def _targets(context: CheckContext, caffe: Caffe, nvcc: Nvcc | None) -> tuple[int, ...]:
    """Return the architectures to compile for.

    They are those of the GPUs here. With none known, they are the configured ones that the toolkit accepts.
    """
    sms = tuple(capabilities(context))
    row = context.matrix.cuda_release(nvcc.version) if nvcc else None
    if not row:
        return sms
    asked = caffe.config.targets if caffe.config else ()
    return tuple(targets_for(row.cuda, sms, context.matrix) or (sm for sm in asked if sm in row.sms))


def _cudnn_must_go(context: CheckContext, caffe: Caffe, is_other_toolkit: bool) -> bool:
    """Tell whether to switch cuDNN off. One that was set up for another toolkit may not suit this one."""
    config = caffe.config
    if not config or not config.use_cudnn:
        return False
    is_too_old = any(sm < context.matrix.cudnn_sm_floor() for sm in capabilities(context))
    return is_other_toolkit or is_too_old or not config.cudnn or not accepts_cudnn(context, caffe, config.cudnn)
