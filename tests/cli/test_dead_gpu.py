"""A stack's plan warns of a fault that no stack fixes, and otherwise runs few rules."""

from cudafix.loader.linking import Linker

WARNING = "The GPU does not work now"


def test_a_plan_warns_of_a_broken_driver(unloaded_t4):
    unloaded_t4.load_driver("550.90.07")
    assert WARNING in unloaded_t4.run("plan", "torch").words


def test_a_plan_warns_of_a_stub_on_the_path(tensorflow_machine):
    stubs = f"{tensorflow_machine.lib}/stubs"
    tensorflow_machine.link(f"{stubs}/libcuda.so.1", "libcuda.so")
    tensorflow_machine.variables["LD_LIBRARY_PATH"] = stubs
    assert WARNING in tensorflow_machine.run("plan", "torch").words


def test_a_plan_for_a_working_gpu_links_nothing(torch_machine, monkeypatch):
    monkeypatch.delattr(Linker, "unlinked")
    result = torch_machine.run("plan", "jax")
    assert result.status == 0 and WARNING not in result.words
