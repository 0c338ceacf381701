"""Keep the CPU's ONNX Runtime from overwriting the GPU's, in a plan whose installer follows dependencies."""

from msgspec.structs import replace

from cudafix.actions.packages import PythonPackages
from cudafix.actions.plan import Plan
from cudafix.frameworks.names import EXTENSIONS
from cudafix.model.requirements import name_of


def with_gpu_onnxruntime_last(plan: Plan) -> Plan:
    """After a step that brings onnxruntime as a dependency, remove that and restore onnxruntime-gpu."""
    if "onnxruntime" not in plan.stack:
        return plan
    steps = []
    for step in plan.steps:
        steps.append(step)
        action = step.action
        if not isinstance(action, PythonPackages) or action.verb != "install" or action.is_resolved:
            continue
        names = [name for name in map(name_of, action.requirements) if name in EXTENSIONS]
        owners = [name for name in names if "onnxruntime" in EXTENSIONS[name].brings]
        if not owners or action.options.require_hashes:
            continue
        removal = replace(action, verb="remove", requirements=("onnxruntime",))
        reason = f"{owners[0]} requires it, and it unpacks over the GPU's build, which gives the same module."
        steps.append(replace(step, title="Remove the CPU's ONNX Runtime", reason=reason, action=removal))
        again = replace(action, verb="reinstall", requirements=(f"onnxruntime-gpu=={plan.stack['onnxruntime']}",))
        reason = "The removal takes the files that the two builds share."
        steps.append(replace(step, title="Install the GPU's ONNX Runtime again", reason=reason, action=again))
    return replace(plan, steps=tuple(steps))
