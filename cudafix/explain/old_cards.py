"""Tell the owner of a card that NVIDIA has dropped which driver, CUDA and cuDNN are the last for it."""

from dataclasses import replace

from cudafix.explain.paste import Paste
from cudafix.model.findings import Finding

CAFFE_WITHOUT_GPU = "caffe.gpu-build-without-gpu"
# Their fix is to install some driver, and the newest would be the wrong one.
_WANT_A_DRIVER = (CAFFE_WITHOUT_GPU, "driver.missing", "driver.not-loaded", "driver.too-old")


def predates_cudnn(paste: Paste) -> bool:
    gpu = paste.only_gpu
    return bool(gpu and gpu.sm and gpu.sm < paste.matrix.cudnn_sm_floor())


def with_limits_of_card(finding: Finding, paste: Paste) -> Finding:
    """Add the card's last versions to a finding that has the user install a driver."""
    gpu, matrix = paste.only_gpu, paste.matrix
    if finding.id not in _WANT_A_DRIVER or not gpu or not gpu.sm:
        return finding
    branches = [row for row in matrix.driver_branches() if matrix.branch_drives(row, gpu.sm)]
    cudas = [row.cuda for row in matrix.cuda_releases() if gpu.sm in row.sms]
    if not branches or not cudas or branches[-1] == matrix.driver_branches()[-1]:
        return finding
    branch, cuda = branches[-1].branch, cudas[-1]
    limits = f"The last driver for the {gpu.name} is the {branch} branch, and its last toolkit is CUDA {cuda}."
    stack = f"driver {branch} and CUDA {cuda}"
    if predates_cudnn(paste):
        limits += " No cuDNN runs on it."
        stack += ", with no cuDNN"
    advice = f"{finding.advice} Take nothing newer than {stack}."
    if finding.id == CAFFE_WITHOUT_GPU:
        advice = f"{finding.advice} Or, to use the card, install {stack}: `cudafix plan caffe` shows the steps."
    return replace(finding, evidence=(*finding.evidence, limits), advice=advice)
